package root

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagsFirst moves a command's flags before its arguments, where the library
// looks for them: `member remove NODE --dry-run` has to be a dry run.
func flagsFirst(commands []*cli.Command, args []string) []string {
	command, depth := &cli.Command{Subcommands: commands}, 1
	for ; depth < len(args) && command.Command(args[depth]) != nil; depth++ {
		command = command.Command(args[depth])
	}
	if depth >= len(args) || command.SkipFlagParsing || len(command.Subcommands) > 0 {
		return args
	}
	var flags, rest []string
	for i := depth; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			rest, i = append(rest, args[i+1:]...), len(args)
		case !strings.HasPrefix(arg, "-") || arg == "-":
			rest = append(rest, arg)
		case !takesValue(command, strings.TrimLeft(arg, "-")):
			flags = append(flags, arg)
		case i+1 == len(args): // left last, for the library to report
			return slices.Concat(args[:depth], flags, []string{arg})
		default:
			flags, i = append(flags, arg, args[i+1]), i+1
		}
	}
	return slices.Concat(args[:depth], flags, []string{"--"}, rest)
}

func takesValue(command *cli.Command, name string) bool {
	return slices.ContainsFunc(command.Flags, func(f cli.Flag) bool {
		_, isSwitch := f.(*cli.BoolFlag)
		return !isSwitch && slices.Contains(f.Names(), name)
	})
}
