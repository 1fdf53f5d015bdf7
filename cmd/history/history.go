// Package history is the command `quorate history`.
//
// It reads the backup stores directly, so that all but recover works with the cluster down.
package history

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/kube/objects"
	"quorate.dev/quorate/pkg/recovery/history"
)

const whenHelp = "WHEN is a revision, a time such as 2006-01-02T15:04:05Z, or 10m for ten minutes ago."

// Command returns `quorate history`.
func Command() *cli.Command {
	return &cli.Command{
		Name: "history", Usage: "Find, inspect and bring back what was changed or deleted", Description: whenHelp,
		Subcommands: []*cli.Command{logCommand(), showCommand(), diffCommand(), openCommand(), recoverCommand()},
	}
}

// flags adds those that say which store to read.
func flags(own ...cli.Flag) []cli.Flag {
	writesOnly := []string{"etcd-snapshot-name", "etcd-snapshot-retention", "etcd-snapshot-compress", "etcd-snapshot-encrypt-to", "etcd-s3-retention"}
	return slices.DeleteFunc(slices.Concat(own, []cli.Flag{
		&cli.StringFlag{Name: "from", Usage: "the `FOLDER|s3://BUCKET/FOLDER` to read (default: this host's folder)"},
		cmdutil.TokenFlag("the cluster's `TOKEN`, to read encrypted Secrets on another host"),
		cmdutil.DataDirFlag(),
	}, cmdutil.BackupFlags("Backups"), cmdutil.BackupFlags("S3")), func(f cli.Flag) bool { return slices.Contains(writesOnly, f.Names()[0]) })
}

func namespaceFlag(fallback string) cli.Flag {
	return &cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "the `NAMESPACE` (default: " + fallback + ")"}
}

func boolFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

// A call is one run of a subcommand.
type call struct {
	*cli.Context
	*history.Source
	query objects.Query
	// at is the flag of that name.
	at config.Target
	// doneReading lets the server look after its disk again. A command that stays calls it early.
	doneReading func()
}

// run checks the arguments before it opens the store. named says that they must name one object.
func run(named bool, action func(call) error) cli.ActionFunc {
	return func(c *cli.Context) (err error) {
		r := call{Context: c}
		if r.query, err = objects.ParseQuery(c.Args().Slice(), c.String("namespace")); err != nil {
			return err
		} else if named && r.query.Name == "" {
			return fmt.Errorf("name one object, as in `%s deployment/web -n shop`", c.Command.HelpName)
		}
		if r.at, err = cmdutil.Target(c, "at"); err != nil {
			return err
		}
		o := history.Options{From: c.String("from"), Warn: warnOnce()}
		if o.Token, err = cmdutil.Token(c); err != nil {
			return err
		}
		if o.Backups, err = cmdutil.OpenBackups(c); err != nil {
			return err
		}
		if o.Scratch, r.doneReading, err = cmdutil.ScratchDir(o.Backups); err != nil {
			return err
		}
		defer r.doneReading()
		// One that is ignored, as under nohup, stays so.
		ctx, stop := signal.NotifyContext(c.Context, append(slices.DeleteFunc([]os.Signal{syscall.SIGHUP}, signal.Ignored), syscall.SIGINT, syscall.SIGTERM)...)
		defer stop()
		c.Context = ctx
		if r.Source, err = history.Open(ctx, o); err == nil {
			err = action(r)
		}
		if err != nil && ctx.Err() != nil {
			return errors.New("interrupted; it is safe to run the command again")
		}
		return err
	}
}

// warnOnce returns a function that prints each warning once, as a command may read a store twice.
func warnOnce() func(string) {
	said := map[string]bool{}
	return func(text string) {
		if !said[text] {
			term.Warn(text)
		}
		said[text] = true
	}
}
