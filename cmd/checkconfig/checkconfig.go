// Package checkconfig is the command `quorate check-config`.
package checkconfig

import (
	"errors"
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/node"
)

// Command returns `quorate check-config`.
func Command() *cli.Command {
	return &cli.Command{
		Name:   "check-config",
		Usage:  "Check that this host has all that Pods need",
		Flags:  []cli.Flag{cmdutil.OutputFlag()},
		Before: cmdutil.NoArgs,
		Action: run,
	}
}

func run(c *cli.Context) error {
	checks := node.CheckHost(true)
	rows := [][]string{{"NEED", "RESULT", "NOTE"}}
	for _, check := range checks {
		rows = append(rows, []string{check.Name, string(check.Result), check.Note})
	}
	if err := cmdutil.Print(c, checks, func(w io.Writer) { _, _ = io.WriteString(w, cmdutil.Table(rows)) }); err != nil {
		return err
	}
	if slices.ContainsFunc(checks, func(c node.Check) bool { return c.Result == node.Missing }) {
		return errors.New("this host cannot run Pods until what is missing is there; a server with --disable-agent needs none of it")
	}
	return nil
}
