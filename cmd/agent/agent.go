// Package agent is the command `quorate agent`.
package agent

import (
	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/daemon/agent"
	"quorate.dev/quorate/pkg/kube/node"
)

// Command returns `quorate agent`, which runs until SIGTERM or SIGINT.
func Command() *cli.Command {
	return cmdutil.Daemon("agent", "Run Pods on this host, as a node of a cluster",
		[]string{"--server https://SERVER:9345 --token AGENT-TOKEN"}, load, cmdutil.Restarting(agent.Run, agent.ErrRestart))
}

// load first gives way to the data dir's release, which may know settings that this binary does not.
func load(args []string, host config.Host) (*config.Node, error) {
	if dir := datadir.Dir(host.ServerDataDir(args)); dir != "" && !datadir.Exists(dir.State()) {
		if err := release.Launch(dir); err != nil {
			return nil, err
		}
	}
	return cmdutil.LoadAll(config.LoadAgent, node.CheckSettings)(args, host)
}
