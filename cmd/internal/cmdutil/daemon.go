package cmdutil

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/idle"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/watched"
)

// Daemon returns a command that loads its settings and runs until SIGTERM or SIGINT.
func Daemon[T any](name, usage string, examples []string, load func([]string, config.Host) (T, error), run func(context.Context, T) error) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage, CustomHelpTemplate: help(name, examples),
		// Package config reads the flags, so that they, the files and the
		// environment get the same checks and the same errors.
		SkipFlagParsing: true,
		HideHelp:        true,
		Action: func(c *cli.Context) error {
			cfg, err := load(c.Args().Slice(), config.ThisHost())
			if errors.Is(err, config.ErrHelp) {
				cli.HelpPrinter(c.App.Writer, c.Command.CustomHelpTemplate, c.Command)
				return nil
			} else if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(c.Context, syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			// A second signal then ends the process without waiting for the drain.
			context.AfterFunc(ctx, stop)
			idle.Save(idle.Memory)
			return run(ctx, cfg)
		},
	}
}

// Restarting returns run, made to start the installed binary in its place when it returns the error restart.
func Restarting[T any](run func(context.Context, T) error, restart error) func(context.Context, T) error {
	return func(ctx context.Context, cfg T) error {
		err := run(ctx, cfg)
		switch {
		case !errors.Is(err, restart):
			return err
		case watched.Closed(ctx.Done()): // told to stop meanwhile
			return nil
		}
		return release.Restart()
	}
}

// LoadAll returns a loader that, when it has to refuse settings anyway, adds what check finds in the sound ones.
func LoadAll[T any](inspect func([]string, config.Host) (*T, error), check func(context.Context, *T) error) func([]string, config.Host) (*T, error) {
	return func(args []string, host config.Host) (*T, error) {
		sound, err := inspect(args, host)
		if err == nil || sound == nil {
			return sound, err
		}
		var problems config.Problems
		problems.Add(err, check(context.Background(), sound))
		return nil, problems
	}
}

const helpHeader = `NAME:
   {{.HelpName}} - {{.Usage}}

USAGE:
   quorate %s %s

   Each flag is also a key of the config file and a variable, shown in brackets.
   Flags beat the file, which beats QUORATE_*, which beats K3S_*.
`

// help returns the command's help template, with flags grouped by category in order of appearance.
func help(command string, examples []string) string {
	flags := config.FlagsOf(command)
	var order []string
	sections := map[string]string{}
	for _, f := range flags {
		if sections[f.Category] == "" {
			order = append(order, f.Category)
		}
		sections[f.Category] += describe(f)
	}
	var b strings.Builder
	fmt.Fprintf(&b, helpHeader, command, strings.Join(examples, "\n   quorate "+command+" "))
	for _, category := range order {
		fmt.Fprintf(&b, "\n%s:\n%s", strings.ToUpper(category), sections[category])
	}
	return b.String()
}

func describe(f config.Flag) string {
	var names []string
	for _, name := range append([]string{f.Name}, f.Aliases...) {
		if len(name) > 1 {
			name = "-" + name
		}
		names = append(names, "-"+name)
	}
	text := f.Help
	if f.Default != "" {
		text += " (default: " + f.Default + ")"
	}
	if f.List {
		text += "; may be repeated"
	}
	return fmt.Sprintf("   %s  [%s]\n         %s\n", strings.TrimSpace(strings.Join(names, ", ")+" "+f.Arg), f.Env, text)
}
