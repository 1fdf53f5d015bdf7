package cmdutil

import (
	"context"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/base/watched"
)

// Say prints one line of a command's output.
func Say(c *cli.Context, format string, args ...any) { term.Say(c.App.Writer, format, args...) }

// Confirmed asks an operator at a terminal whether to go ahead. A script is not asked.
func Confirmed(c *cli.Context) bool {
	return !term.IsTerminal(os.Stdin) || term.GoAhead(c.Context, os.Stdin, c.App.Writer)
}

// Follow calls look at once, and again after each pause, until it reports the end.
// It returns false if the command's --timeout has run out first.
func Follow(c *cli.Context, pause time.Duration, look func(context.Context) (ended bool)) bool {
	ctx, cancel := context.WithTimeout(c.Context, c.Duration("timeout"))
	defer cancel()
	for !look(ctx) {
		if !watched.Pause(ctx, pause, nil) {
			return false
		}
	}
	return true
}
