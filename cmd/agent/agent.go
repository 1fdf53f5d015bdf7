// Package agent is the command `quorate agent`.
package agent

import (
	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/agent"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/node"
)

// Command returns `quorate agent`, which runs until SIGTERM or SIGINT.
func Command() *cli.Command {
	return cmdutil.Daemon("agent", "Run Pods on this host, as a node of a cluster",
		[]string{"--server https://SERVER:9345 --token AGENT-TOKEN"}, cmdutil.LoadAll(config.InspectAgent, node.CheckSettings), agent.Run)
}
