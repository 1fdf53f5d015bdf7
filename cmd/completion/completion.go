// Package completion is the command `quorate completion`, and what its scripts call.
package completion

import (
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/state"
)

// The scripts pass the words typed so far to `quorate __complete`, and fall back on file names.
var scripts = map[string]string{
	"bash": `_quorate() { mapfile -t COMPREPLY < <("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null); }
complete -o default -F _quorate quorate
`,
	"zsh": `#compdef quorate
_quorate() {
	local -a found=(${(f)"$(${words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (( $#found )); then compadd -a found; else _files; fi
}
compdef _quorate quorate
`,
	"fish": `complete -c quorate -a '(quorate __complete (commandline -opc)[2..] (commandline -ct | string collect -a) 2>/dev/null)'
`,
}

// Commands returns `quorate completion` and its hidden helper.
func Commands() []*cli.Command {
	return []*cli.Command{
		{
			Name: "completion", Usage: "Print a shell's completion script", ArgsUsage: "bash|zsh|fish",
			Action: func(c *cli.Context) error {
				script, ok := scripts[c.Args().First()]
				if !ok || c.NArg() != 1 {
					return errors.New("name one shell: `quorate completion bash|zsh|fish`")
				}
				_, err := io.WriteString(c.App.Writer, script)
				return err
			},
		},
		{
			Name: "__complete", Hidden: true, SkipFlagParsing: true, HideHelp: true,
			Action: func(c *cli.Context) error {
				for _, word := range complete(c.App.Commands, c.Args().Slice()) {
					cmdutil.Say(c, "%s", word)
				}
				return nil
			},
		},
	}
}

// complete returns what the last of words could become.
func complete(commands []*cli.Command, words []string) []string {
	if len(words) == 0 {
		return nil
	}
	partial, command := words[len(words)-1], &cli.Command{Subcommands: commands}
	for _, word := range words[:len(words)-1] {
		if next := command.Command(word); next != nil {
			command = next
		}
	}
	var options []string
	switch {
	case strings.HasPrefix(partial, "-"):
		for _, f := range command.VisibleFlags() {
			options = append(options, "--"+f.Names()[0])
		}
		for _, f := range config.FlagsOf(command.Name) {
			options = append(options, "--"+f.Name)
		}
	case command.Name == "completion":
		options = slices.Sorted(maps.Keys(scripts))
	case strings.HasPrefix(command.ArgsUsage, "NODE"):
		options = nodes()
	default:
		for _, sub := range command.VisibleCommands() {
			options = append(options, sub.Name)
		}
	}
	return slices.DeleteFunc(options, func(o string) bool { return !strings.HasPrefix(o, partial) })
}

// nodes lists the servers from this host's memory, which is instant.
func nodes() (names []string) {
	dir, _ := config.DataDir("")
	known, _ := state.Open(datadir.Dir(dir)).Peers()
	for _, s := range known.Servers {
		names = append(names, s.Node)
	}
	return names
}
