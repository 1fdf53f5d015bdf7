package config

import (
	"errors"
	"fmt"
	"strings"
)

// ErrHelp is returned when the arguments hold -h or --help.
var ErrHelp = errors.New("help requested")

// parseArgs reads a command line in the syntax of package flag. That package is
// not used because its errors repeat values, and so tokens. Faulty flags are left out.
func (t table) parseArgs(args []string) (layer, error) {
	l := layer{}
	var problems Problems
	var previous *setting
	// lost is set after a fault, until the next long flag: what lies between may be a value, and so a token.
	lost := false
	for i := 0; i < len(args); i++ {
		if args[i] == "--" && i == len(args)-1 || lost && !strings.HasPrefix(args[i], "--") {
			continue
		}
		s, text, used, err := t.parseFlag(args[i:], previous)
		if errors.Is(err, ErrHelp) {
			return nil, err
		}
		if lost = err != nil; lost {
			problems.Add(err)
			continue
		}
		items := []item{{text, "--" + s.name}}
		if s.kind.isList() {
			items = append(l[s.name].items, items...)
		}
		l[s.name] = value{fromFlag, items}
		previous, i = s, i+used-1
	}
	return l, problems.Err()
}

// parseFlag reads the flag that args begin with, and says how many of them it has used.
func (t table) parseFlag(args []string, previous *setting) (s *setting, text string, used int, err error) {
	arg := args[0]
	name, text, hasValue := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(arg, "-"), "-"), "=")
	switch s = t.find(name); {
	case !strings.HasPrefix(arg, "-") || name == "":
		err = strayArgument(previous)
	case name == "h" || name == "help":
		err = ErrHelp
	case s == nil && strings.HasPrefix(arg, "-t"):
		// Written the getopt way, the rest is the token.
		err = errors.New("unknown flag -t...; write -t TOKEN with a space, or a long flag with two dashes")
	case s == nil:
		err = t.unknown("flag", "--", name)
	case hasValue:
		return s, text, 1, nil
	case s.kind == toggle && (len(args) == 1 || !isBool(args[1])):
		return s, "true", 1, nil
	case len(args) > 1 && !t.isFlag(args[1], s):
		return s, args[1], 2, nil
	case s.foreign:
		// Better to refuse the flag than to ask for its value first.
		err = fmt.Errorf("--%s: %w", s.name, s.set(new(draft), ""))
	default:
		err = fmt.Errorf("--%[1]s needs a value; write --%[1]s=%[2]s", s.name, s.arg)
	}
	return nil, "", 0, err
}

func isBool(text string) bool {
	_, err := parseBool(text)
	return err == nil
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

// strayArgument points at an argument by its place, since it may be a token.
func strayArgument(previous *setting) error {
	if previous == nil {
		return errors.New("unexpected first argument; give only flags, as --NAME VALUE (--help lists them)")
	}
	remedy := "quote a value that has spaces, and start each flag with --"
	switch {
	case previous.kind == toggle:
		remedy = "that flag takes true, false or no value"
	case previous.kind.isList():
		remedy = "repeat the flag for each value"
	}
	return fmt.Errorf("unexpected argument after --%s; %s", previous.name, remedy)
}
