package history

import (
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/recovery/history"
)

func secretsFlag() cli.Flag { return boolFlag("show-secrets", "show the values in Secrets") }

func showCommand() *cli.Command {
	return &cli.Command{
		Name: "show", Usage: "Print an object as it was", ArgsUsage: "KIND/NAME", Description: whenHelp,
		Flags:  flags(namespaceFlag("default"), &cli.StringFlag{Name: "at", Usage: "`WHEN` (default: the latest)"}, secretsFlag()),
		Action: run(true, show),
	}
}

func show(c call) error {
	state, err := c.At(c.Context.Context, c.query, c.at)
	if err != nil {
		return err
	}
	ref, err := state.Matcher.Ref()
	if err != nil {
		return err
	}
	object, err := state.Get(ref)
	if err != nil {
		return err
	} else if object == nil {
		return state.Missing(ref)
	}
	text, err := history.Format{Secrets: c.Bool("show-secrets"), Status: true}.YAML(ref, object, nil)
	if err == nil {
		_, err = fmt.Fprint(c.App.Writer, text)
	}
	return err
}

func diffCommand() *cli.Command {
	return &cli.Command{
		Name: "diff", Usage: "Show what changed between two moments", ArgsUsage: "[KIND[/NAME]]", Description: whenHelp,
		Flags: flags(namespaceFlag("all"),
			&cli.StringFlag{Name: "at", Aliases: []string{"since"}, Usage: "`WHEN` to compare from"},
			&cli.StringFlag{Name: "to", Usage: "`WHEN` to compare with (default: the latest)"},
			boolFlag("all", "add Leases, Events, and each object's status"), secretsFlag(),
		),
		Action: run(false, diff),
	}
}

func diff(c call) error {
	if !c.IsSet("at") {
		return errors.New("say when to compare from, as in --at 10m")
	}
	until, err := cmdutil.Target(c.Context, "to")
	if err != nil {
		return err
	}
	c.query.Noisy = c.Bool("all")
	from, err := c.At(c.Context.Context, c.query, c.at)
	if err != nil {
		return err
	}
	to, err := c.At(c.Context.Context, c.query, until)
	if err != nil {
		return err
	}
	_, unknownThen := from.Matcher.Kinds()
	if _, unknown := to.Matcher.Kinds(); unknown != nil && unknownThen != nil {
		return unknown
	}
	if c.query.Name != "" && len(from.Values)+len(to.Values) == 0 {
		return fmt.Errorf("there was no such object at either moment; `quorate history log %s/%s` shows when there was", c.query.Kind, c.query.Name)
	}
	differing, err := history.Format{Secrets: c.Bool("show-secrets"), Status: c.Bool("all")}.Diff(c.App.Writer, from, to)
	if err == nil && differing == 0 {
		term.Say(os.Stderr, "No difference between %s and %s.", from.Point, to.Point)
	}
	return err
}
