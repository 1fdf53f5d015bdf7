// Package checkconfig is the command `quorate check-config`.
package checkconfig

import (
	"errors"
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/daemon/server"
	"quorate.dev/quorate/pkg/kube/node"
	"quorate.dev/quorate/pkg/kube/node/firewall"
)

// Command returns `quorate check-config`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "check-config",
		Usage: "Check this host's config files, and that it has all that Pods need",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "config", Aliases: []string{"c"}, Usage: "check `FILE` and FILE.d/ (default: as for quorate server)"},
			&cli.BoolFlag{Name: "agent", Usage: "check the settings as an agent's, not a server's", DisableDefaultText: true},
			cmdutil.OutputFlag(),
		},
		Before: cmdutil.NoArgs,
		Action: run,
	}
}

func run(c *cli.Context) error {
	cfg, problems := readSettings(c)
	checks := node.CheckHostFor(&cfg.Node, cfg.Network.Flannel)
	if cfg.Network.Flannel != config.FlannelNone {
		for _, block := range firewall.Blocks(c.Context, cfg.Network.ClusterCIDRs) {
			checks = append(checks, node.Check{Name: "forwarding", Result: node.Warning, Note: block})
		}
	}
	for _, warning := range cfg.Warnings {
		checks = append(checks, node.Check{Name: "settings", Result: node.Warning, Note: warning})
	}
	rows := [][]string{{"NEED", "RESULT", "NOTE"}}
	for _, check := range checks {
		rows = append(rows, []string{check.Name, string(check.Result), check.Note})
	}
	problems.Add(cmdutil.Print(c, checks, func(w io.Writer) { _, _ = io.WriteString(w, cmdutil.Table(rows)) }))
	if !cfg.Disable.Agent && slices.ContainsFunc(checks, func(c node.Check) bool { return c.Result == node.Missing }) {
		problems.Add(errors.New("this host cannot run Pods until what is missing is there; a server with --disable-agent needs none of it"))
	}
	return problems.Err()
}

// readSettings returns as much of the settings as is sound, with the defaults for the rest.
func readSettings(c *cli.Context) (*config.Server, config.Problems) {
	cfg, host := &config.Server{Network: config.DefaultNetwork()}, config.ThisHost()
	var args []string
	var problems config.Problems
	if c.IsSet("config") {
		args = []string{"--config=" + c.String("config")}
	} else if !host.HasSettings() { // they may all be flags of the service
		return cfg, nil
	}
	if c.Bool("agent") {
		sound, err := config.LoadAgent(args, host)
		if problems.Add(err); sound != nil {
			cfg.Node = *sound
			problems.Add(node.CheckSettings(c.Context, sound))
		}
		return cfg, problems
	}
	sound, err := config.LoadServer(args, host)
	if problems.Add(err); sound != nil {
		cfg = sound
		problems.Add(server.CheckSettings(c.Context, sound))
	}
	return cfg, problems
}
