package config

import (
	"errors"
	"fmt"
	"strings"
)

// ErrHelp is returned when the arguments hold -h or --help.
var ErrHelp = errors.New("help requested")

// parseArgs reads a command line in the syntax of package flag. That package is
// not used because its errors repeat values, and so tokens.
func (t table) parseArgs(args []string) (layer, error) {
	l := layer{}
	var previous *setting
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if arg == "--" && i == len(args)-1 {
			break
		}
		name, text, hasValue := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(arg, "-"), "-"), "=")
		if !strings.HasPrefix(arg, "-") || name == "" {
			return nil, strayArgument(arg, previous)
		}
		if name == "h" || name == "help" {
			return nil, ErrHelp
		}
		s := t.find(name)
		if s == nil && strings.HasPrefix(arg, "-t") {
			// Written the getopt way, the rest is the token.
			return nil, errors.New("unknown flag -t...; write -t TOKEN with a space, or a long flag with two dashes")
		}
		if s == nil {
			return nil, t.unknown("flag", "--", name)
		}
		switch {
		case s.kind == toggle && !hasValue:
			text = "true"
		case hasValue:
		case i+1 < len(args) && !t.isFlag(args[i+1], s):
			i++
			text = args[i]
		case s.foreign:
			// Better to refuse the flag than to ask for its value first.
			return nil, fmt.Errorf("--%s: %w", s.name, s.set(nil, ""))
		default:
			return nil, fmt.Errorf("--%[1]s needs a value; write --%[1]s=%[2]s", s.name, s.arg)
		}
		items := []item{{text, "--" + s.name}}
		if s.kind.isList() {
			items = append(l[s.name].items, items...)
		}
		l[s.name] = value{fromFlag, items}
		previous = s
	}
	return l, nil
}

// isFlag reports whether arg is the next flag, and not a value for s. It usually
// is when an unset shell variable has left s without one.
func (t table) isFlag(arg string, s *setting) bool {
	if s.kind == verbatimList {
		return false // the value is another program's flag, dashes and all
	}
	name, _, _ := strings.Cut(arg, "=")
	return strings.HasPrefix(name, "--") || strings.HasPrefix(name, "-") && t.find(name[1:]) != nil
}

// strayArgument points at arg by its place, since it may be a token.
func strayArgument(arg string, previous *setting) error {
	if previous == nil {
		return errors.New("unexpected first argument; give only flags, as --NAME VALUE (--help lists them)")
	}
	if _, err := parseBool(arg); err == nil && previous.kind == toggle {
		return fmt.Errorf("unexpected argument %[1]q after --%[2]s; write --%[2]s=%[1]s", arg, previous.name)
	}
	remedy := "quote a value that has spaces, and start each flag with --"
	switch {
	case previous.kind == toggle:
		remedy = "that flag takes no value"
	case previous.kind.isList():
		remedy = "repeat the flag for each value"
	}
	return fmt.Errorf("unexpected argument after --%s; %s", previous.name, remedy)
}
