package server

import (
	"fmt"
	"strings"

	"quorate.dev/quorate/pkg/config"
)

const helpHeader = `NAME:
   {{.HelpName}} - {{.Usage}}

USAGE:
   quorate server --cluster-init --token TOKEN
   quorate server --server https://FIRST:9345 --token TOKEN

   Each flag is also a key of the config file and a variable, shown in brackets.
   Flags beat the file, which beats QUORATE_*, which beats K3S_*.
`

// help returns the command's help template, with flags grouped by category in order of appearance.
func help(flags []config.Flag) string {
	var order []string
	sections := map[string]string{}
	for _, f := range flags {
		if sections[f.Category] == "" {
			order = append(order, f.Category)
		}
		sections[f.Category] += describe(f)
	}
	var b strings.Builder
	b.WriteString(helpHeader)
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
