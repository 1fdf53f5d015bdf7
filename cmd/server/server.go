// Package server is the command `quorate server`.
package server

import (
	"encoding/json"
	"os"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/daemon/agent"
	"quorate.dev/quorate/pkg/daemon/server"
)

// Command returns `quorate server`, which runs until SIGTERM or SIGINT.
func Command() *cli.Command {
	return cmdutil.Daemon("server", "Run a server: an etcd member, the Kubernetes control plane, and Pods",
		[]string{"--cluster-init --token TOKEN", "--server https://FIRST:9345 --token TOKEN"}, load, cmdutil.Restarting(server.Run, server.ErrRestart))
}

// load first gives way to the data dir's release, which may know settings that this binary does not.
func load(args []string, host config.Host) (*config.Server, error) {
	if dir := host.ServerDataDir(args); dir != "" {
		if launchErr := release.Launch(datadir.Dir(dir)); launchErr != nil {
			// A restore needs nothing of the data dir, so the installed binary can do it.
			if cfg, err := config.LoadServer(args, host); err == nil && cfg.Restore.Path != "" {
				return cfg, nil
			}
			return nil, launchErr
		}
	}
	return cmdutil.LoadAll(config.LoadServer, server.CheckSettings)(args, host)
}

// CheckCommand returns the hidden command with which a running server or agent tries this binary out.
func CheckCommand() *cli.Command {
	return &cli.Command{Name: release.CheckCommand, Hidden: true, Action: func(*cli.Context) error {
		var args []string
		if err := json.NewDecoder(os.Stdin).Decode(&args); err != nil {
			return err
		}
		host := config.ThisHost()
		if dir := datadir.Dir(host.ServerDataDir(args)); dir != "" && !datadir.Exists(dir.State()) {
			cfg, err := config.LoadAgent(args, host)
			if err != nil {
				return err
			}
			return agent.Check(cfg)
		}
		cfg, err := config.LoadServer(args, host)
		if err != nil {
			return err
		}
		return server.Check(cfg)
	}}
}
