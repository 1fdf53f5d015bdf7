// Package takeover is the command `quorate takeover`.
package takeover

import (
	"cmp"
	"errors"
	"flag"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/daemon/agent"
	"quorate.dev/quorate/pkg/daemon/server"
	"quorate.dev/quorate/pkg/recovery/takeover"
)

// Command returns `quorate takeover`. installer is the text of install.sh.
func Command(installer string) *cli.Command {
	return &cli.Command{
		Name: "takeover", Usage: "Move a cluster from another distribution to quorate",
		Subcommands: []*cli.Command{{
			Name: "k3s", Usage: "Replace K3s on this host, keeping its CAs, objects and volumes", ArgsUsage: "[FLAG OF quorate server...]",
			Description: "Run it on one server first. On each other host, add --server https://FIRST:9345.\n" +
				"It takes K3s's settings. The flags of `quorate server`, such as --token, --data-dir, --node-name and --node-ip, beat those.",
			Flags: []cli.Flag{
				&cli.BoolFlag{Name: "check", Usage: "only say what carries over, what changes and what blocks"},
				&cli.StringFlag{Name: "from", Usage: "K3s's data dir, or a snapshot `FILE`, plain or zipped (default: the data dir of this host's K3s)"},
				&cli.BoolFlag{Name: "no-install", Usage: "only write a data dir, and touch no service"},
				&cli.BoolFlag{Name: "rehearsal", Usage: "like --no-install, beside a K3s that still runs; the new server runs no Pods"},
				&cli.StringFlag{Name: "unit", Usage: "the `NAME` of K3s's systemd unit (default: the only one)"},
				&cli.StringFlag{Name: "k3s-config", Usage: "K3s's config `FILE` (default: K3S_CONFIG_FILE, else the one that its unit reads)"},
				&cli.StringSliceFlag{Name: "without", Usage: "leave out K3s's setting of this `NAME`"},
				&cli.BoolFlag{Name: "accept-older-data", Usage: "join although this server has writes that the first one lacked"},
				&cli.BoolFlag{Name: "rollback", Usage: "stop quorate, and start K3s again"},
				&cli.BoolFlag{Name: "commit", Usage: "give up the way back"},
				&cli.BoolFlag{Name: "yes", Usage: "ask nothing"},
			},
			SkipFlagParsing: true,
			Action:          func(c *cli.Context) error { return run(c, installer) },
		}},
	}
}

// split parses the command's own flags, and returns the other arguments.
func split(c *cli.Context) (own *cli.Context, rest []string, err error) {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	for _, f := range c.Command.Flags {
		if !slices.Contains(f.Names(), "help") {
			err = errors.Join(err, f.Apply(set))
		}
	}
	var mine []string
	for args := c.Args().Slice(); len(args) > 0; {
		name, _, hasValue := strings.Cut(strings.TrimPrefix(args[0], "--"), "=")
		f, n := set.Lookup(name), 1
		if f == nil || !strings.HasPrefix(args[0], "--") {
			rest, args = append(rest, args[0]), args[1:]
			continue
		}
		if _, isSwitch := f.Value.(interface{ IsBoolFlag() bool }); !isSwitch && !hasValue {
			n = min(2, len(args))
		}
		mine, args = append(mine, args[:n]...), args[n:]
	}
	return cli.NewContext(c.App, set, nil), rest, errors.Join(err, set.Parse(mine))
}

func run(c *cli.Context, installer string) error {
	own, rest, err := split(c)
	if err != nil {
		return err
	}
	o := takeover.Options{
		CheckServer: server.CheckSettings, SetAgentPassword: agent.SetPassword,
		From: own.String("from"), K3sConfig: cmp.Or(own.String("k3s-config"), os.Getenv("K3S_CONFIG_FILE")), Unit: own.String("unit"), Without: own.StringSlice("without"), Args: rest,
		Check: own.Bool("check"), NoInstall: own.Bool("no-install"), Rehearsal: own.Bool("rehearsal"), AcceptOlder: own.Bool("accept-older-data"),
		Installer: installer, Out: c.App.Writer,
	}
	if !own.Bool("yes") && term.IsTerminal(os.Stdin, os.Stdout) {
		o.Terminal = os.Stdin
	}
	// An SSH session may end when the host's network is cleared, which must not leave it with neither service.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(c.Context, os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch commit, rollback := own.Bool("commit"), own.Bool("rollback"); {
	case commit && rollback, (commit || rollback) && (o.Check || o.NoInstall || o.Rehearsal):
		return errors.New("--commit and --rollback each stand alone; leave out the other flags")
	case commit:
		err = takeover.Commit(ctx, o)
	case rollback:
		err = takeover.Rollback(ctx, o)
	default:
		err = takeover.Run(ctx, o)
	}
	if errors.Is(err, config.ErrHelp) {
		cli.HelpPrinter(c.App.Writer, cli.CommandHelpTemplate, c.Command)
		return nil
	}
	return err
}
