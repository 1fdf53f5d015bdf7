package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A kind says how a setting's text is cut into values.
type kind int

const (
	// scalar is one value; the last one given counts.
	scalar kind = iota
	// toggle is a scalar that needs no value on the command line.
	toggle
	// commaList may be repeated, and each value is split at commas.
	commaList
	// verbatimList may be repeated, and commas are part of the value.
	verbatimList
)

func (k kind) isList() bool { return k == commaList || k == verbatimList }

// A setting is one flag, with the config key and the variables that go with it.
type setting struct {
	name    string
	aliases []string
	// env follows QUORATE_ and K3S_, where it is not just the name in capitals.
	env string
	// arg stands for the value in help.
	arg string
	// def is parsed like a given value. A default that is worked out later is described in help.
	def      string
	help     string
	category string
	// foreign marks a K3s flag that quorate only recognises.
	foreign bool
	binding
}

// A binding parses a setting's values and stores them.
type binding struct {
	kind kind
	set  func(d *draft, text string) error
}

func one[T any](parse func(string) (T, error), field func(*draft) *T) binding {
	return binding{scalar, func(d *draft, text string) error {
		v, err := parse(text)
		if err == nil {
			*field(d) = v
		}
		return err
	}}
}

func many[T any](k kind, parse func(string) (T, error), field func(*draft) *[]T) binding {
	return binding{k, func(d *draft, text string) error {
		v, err := parse(text)
		if err == nil {
			*field(d) = append(*field(d), v)
		}
		return err
	}}
}

func onOff(field func(*draft) *bool) binding { return binding{toggle, one(parseBool, field).set} }

func verbatim(field func(*draft) *string) binding {
	return one(func(text string) (string, error) { return text, nil }, field)
}

func filePath(field func(*draft) *string) binding {
	return binding{scalar, func(d *draft, text string) (err error) {
		*field(d), err = d.host.absolute(text)
		return err
	}}
}

// apply stores v in d. An empty value asks for the default, and a refused one leaves it.
func (s *setting) apply(d *draft, v value) error {
	var problems Problems
	items := s.split(v.items)
	for _, it := range items {
		if err := s.set(d, it.text); err != nil {
			if problems.Add(fmt.Errorf("%s: %w", it.where, err)); problems.full() {
				break
			}
		}
	}
	if len(problems) > 0 {
		d.faulty = append(d.faulty, s.name)
	}
	if s.def != "" && (len(items) == 0 || len(problems) > 0) {
		problems.Add(s.set(d, s.def))
	}
	return problems.Err()
}

func (s *setting) split(items []item) []item {
	var out []item
	for _, it := range items {
		parts := []string{it.text}
		if s.kind == commaList {
			parts = strings.FieldsFunc(it.text, func(r rune) bool { return r == ',' || r == '\n' })
		}
		for _, part := range parts {
			if part = strings.TrimSpace(part); part != "" {
				out = append(out, item{part, it.where})
			}
		}
	}
	return out
}

func (s *setting) envSuffix() string {
	return cmp.Or(s.env, strings.ToUpper(strings.ReplaceAll(s.name, "-", "_")))
}

// A table is all the settings that one command knows.
type table []setting

func category(name string, settings ...setting) table {
	for i := range settings {
		settings[i].category = name
	}
	return settings
}

func (t table) find(name string) *setting {
	for i := range t {
		if t[i].name == name || slices.Contains(t[i].aliases, name) {
			return &t[i]
		}
	}
	return nil
}

// Flag describes one flag, for help and documentation.
type Flag struct {
	Name    string
	Aliases []string
	// Env is the flag's QUORATE_* variable.
	Env string
	// Arg stands for the flag's value. It is empty for a flag that takes none.
	Arg string
	// List is whether the flag may be repeated.
	List                    bool
	Default, Help, Category string
}

// FlagsOf lists the flags of a command whose settings this package reads.
func FlagsOf(command string) []Flag {
	var flags []Flag
	for _, s := range map[string]table{"server": serverTable, "agent": agentTable, "witness": witnessTable}[command] {
		if !s.foreign {
			flags = append(flags, Flag{
				Name: s.name, Aliases: s.aliases, Env: "QUORATE_" + s.envSuffix(), Arg: s.arg,
				List: s.kind.isList(), Default: s.def, Help: s.help, Category: s.category,
			})
		}
	}
	return flags
}
