// Package server is the command `quorate server`.
package server

import (
	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/server"
)

// Command returns `quorate server`, which runs until SIGTERM or SIGINT.
func Command() *cli.Command {
	return cmdutil.Daemon("server", "Run a server: an etcd member, the Kubernetes control plane, and Pods",
		[]string{"--cluster-init --token TOKEN", "--server https://FIRST:9345 --token TOKEN"}, config.LoadServer, server.Run)
}
