package config

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// CarriedFile holds K3s's settings, in a data dir that a takeover has made without an installation. Every other source beats it.
const CarriedFile = "from-k3s.yaml"

// readCarried finds the data dir in the settings from all other sources.
func (t table) readCarried(values layer, host Host) (layer, error) {
	dir := host.defaultDataDir()
	if items := values[dataDirFlag].items; len(items) > 0 && items[0].text != "" {
		dir, _ = host.absolute(items[0].text) // the setting itself reports a fault
	}
	host.ConfigFile = filepath.Join(dir, CarriedFile)
	if info, _ := os.Stat(host.ConfigFile); info == nil || dir == "" {
		return nil, nil
	}
	entries, unreadable := readConfig(value{}, host)
	carried, err := t.merge(entries)
	for name, v := range carried {
		carried[name] = value{fromCarried, v.items}
	}
	return carried, cmp.Or(unreadable, err)
}

// A Given is one setting, as its strongest source has it.
type Given struct {
	Name   string
	Values []string
	// Where names that source.
	Where string
	// K3sOnly marks a setting that quorate only recognises. Refusal is why it cannot take the values, if so.
	K3sOnly bool
	Refusal error
}

// ReadGiven returns the settings that K3s would find, each by itself and without defaults: a list on the command line adds to the file's.
// unknown lists the flags and keys that it has passed over.
func ReadGiven(args []string, host Host) (given []Given, unknown Problems, err error) {
	flags, err := serverTable.parseArgs(args)
	if errors.Is(err, ErrHelp) {
		return nil, nil, err
	}
	unknown.Add(err)
	env := serverTable.readEnv(host.Getenv)
	entries, err := readConfig(strongest(env, flags)[configFlag], host)
	if err != nil {
		return nil, nil, err
	}
	file, err := serverTable.merge(entries)
	unknown.Add(err)
	values := strongest(env, file, flags)
	for _, s := range serverTable {
		if s.kind.isList() && values[s.name].source == fromFlag {
			values[s.name] = value{fromFlag, slices.Concat(file[s.name].items, flags[s.name].items)}
		}
		items := s.split(values[s.name].items)
		if len(items) == 0 || s.name == configFlag {
			continue
		}
		g := Given{Name: s.name, Where: items[0].where, K3sOnly: s.foreign, Refusal: s.apply(&draft{host: host}, values[s.name])}
		for _, it := range items {
			g.Values = append(g.Values, it.text)
		}
		given = append(given, g)
	}
	return given, unknown, nil
}
