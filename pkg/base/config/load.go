// Package config turns flags, config files and the environment into checked settings.
//
// Strongest first, a setting comes from the command line, config.yaml and its
// drop-ins, QUORATE_*, K3S_*, or the data dir's CarriedFile. The strongest source supplies the whole value,
// so a list on the command line replaces the file's.
//
// Loading writes nothing. It reports all problems at once. Each is one line that
// says where the fault is and how to fix it, and none repeats a token.
package config

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"
)

// A source is a place that settings come from. Greater is stronger.
type source int

const (
	unset source = iota
	fromCarried
	fromEnv
	fromFile
	fromFlag
)

// A value is what one source says about one setting.
type value struct {
	source source
	items  []item
}

// An item is a scalar or a list element, as typed.
type item struct {
	text string
	// where names the flag, the variable, or the file, line and key.
	where string
}

// A layer holds the values of one source by setting name.
type layer map[string]value

// A draft is a Server under construction, with the settings that only feed other fields.
type draft struct {
	Server
	host   Host
	values layer
	// faulty names the settings of which a value was refused.
	faulty   []string
	problems Problems

	tokenFile, agentTokenFile string
	advertise                 advertise
	kubeconfigGroup           string
	disableFlannel            bool
}

// LoadServer reads the settings of `quorate server`, given the arguments after
// that word. It returns [ErrHelp] if they ask for help, and otherwise any error is a [Problems].
// Beside an error it returns the sound settings, for further checks. They are nil if a file
// cannot be read at all, or this host's name or address is unknown.
func LoadServer(args []string, host Host) (*Server, error) {
	d, err := load(serverTable, args, host)
	if d == nil {
		return nil, err
	}
	d.problems.Add(d.completeServer(), d.completeKubeconfig(), d.completeDisable(), d.completeAddons(), d.checkRoles(), d.checkPorts())
	// With one of these left out, the others would be compared with a default that nobody asked for.
	if !d.refused("node-ip", "cluster-cidr", "service-cidr") {
		d.problems.Add(d.completeNetwork(), d.checkNetwork())
	}
	d.problems.Add(d.checkVIPs(), d.checkHeartbeat(), d.completeBackup())
	return &d.Server, d.problems.Err()
}

// LoadAgent is LoadServer for `quorate agent`.
func LoadAgent(args []string, host Host) (*Node, error) {
	d, err := load(agentTable, args, host)
	if d == nil {
		return nil, err
	}
	d.warnOfAddons()
	return &d.Node, d.problems.Err()
}

// Witness is everything `quorate witness` was told.
type Witness struct {
	Node
	// Port is where the servers call it.
	Port uint16
}

// LoadWitness is LoadServer for `quorate witness`.
func LoadWitness(args []string, host Host) (*Witness, error) {
	d, err := load(witnessTable, args, host)
	if d == nil {
		return nil, err
	}
	return &Witness{d.Node, d.ServerPort}, d.problems.Err()
}

// load parses each setting of t on its own, from its strongest source, and completes the Node.
// It returns either a draft, which may have problems, or an error.
func load(t table, args []string, host Host) (*draft, error) {
	d := &draft{host: host}
	flags, err := t.parseArgs(args)
	if errors.Is(err, ErrHelp) {
		return nil, err
	}
	d.problems.Add(err)
	env := t.readEnv(host.Getenv)
	entries, unreadable := readConfig(strongest(env, flags)[configFlag], host)
	file, err := t.merge(entries)
	d.problems.Add(err, unreadable)
	carried, err := t.readCarried(strongest(env, file, flags), host)
	d.problems.Add(err)
	d.values = strongest(carried, env, file, flags)
	for _, s := range t {
		d.problems.Add(s.apply(d, d.values[s.name]))
	}
	if unreadable == nil {
		d.problems.Add(d.completeNode())
	}
	if d.Name == "" || len(d.IPs) == 0 || d.DataDir == "" || unreadable != nil {
		return nil, d.problems
	}
	return d, nil
}

// strongest picks each setting from the strongest layer that has it.
func strongest(layers ...layer) layer {
	out := layer{}
	for _, l := range layers {
		for name, v := range l {
			if v.source >= out[name].source {
				out[name] = v
			}
		}
	}
	return out
}

// readEnv collects the settings given as variables. An empty one counts as unset.
func (t table) readEnv(getenv func(string) string) layer {
	l := layer{}
	for _, s := range t {
		for _, prefix := range []string{"QUORATE_", "K3S_"} {
			name := prefix + s.envSuffix()
			if text := strings.TrimSpace(getenv(name)); text != "" {
				l[s.name] = value{fromEnv, []item{{text, name}}}
				break
			}
		}
	}
	return l
}

// HasSettings reports whether a config file gives any setting, or cannot be read.
func (h Host) HasSettings() bool {
	entries, err := readConfig(serverTable.readEnv(h.Getenv)[configFlag], h)
	return len(entries) > 0 || err != nil
}

// DataDir returns the absolute path of the data dir that a server on this host
// would use. flagValue is the command's own --data-dir, or empty.
func DataDir(flagValue string) (string, error) { return ThisHost().dataDir(flagValue) }

// DefaultDataDir returns /var/lib/quorate for root, and ~/.quorate for other
// users. It is empty for a user without a home directory.
func DefaultDataDir() string { return ThisHost().defaultDataDir() }

// ServerDataDir returns the data dir of `quorate server` with args, or "" if that
// is unclear. It passes over all other settings, which may be a later release's.
func (h Host) ServerDataDir(args []string) string {
	given := map[string]string{}
	for i, arg := range args {
		name, text, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !hasValue && i+1 < len(args) {
			text = args[i+1]
		}
		if s := serverTable.find(name); s != nil && strings.HasPrefix(arg, "-") {
			given[s.name] = text
		}
	}
	if getenv := h.Getenv; given[configFlag] != "" {
		h.Getenv = func(name string) string {
			return cmp.Or(map[string]string{"QUORATE_CONFIG_FILE": given[configFlag]}[name], getenv(name))
		}
	}
	dir, _ := h.dataDir(given[dataDirFlag])
	return dir
}

func (h Host) dataDir(flagValue string) (string, error) {
	if flagValue != "" {
		return h.absolute(flagValue)
	}
	s := serverTable.find(dataDirFlag)
	values, err := h.ambient(table{*s})
	if err != nil {
		return "", err
	}
	d := &draft{host: h}
	if err := s.apply(d, values[dataDirFlag]); err != nil {
		return "", err
	}
	err = d.completeDataDir()
	return d.DataDir, err
}

// ambient reads some of a server's settings from the config files and the environment.
func (h Host) ambient(wanted table) (layer, error) {
	env := serverTable.readEnv(h.Getenv)
	entries, err := readConfig(env[configFlag], h)
	// The files often hold the token, so only root may read them.
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	// A fault in another key is the server's to report.
	file, err := serverTable.merge(slices.DeleteFunc(entries, func(e entry) bool { return wanted.find(e.key) == nil }))
	return strongest(env, file), err
}

// refused reports whether a value of any of these settings was.
func (d *draft) refused(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(d.faulty, name) })
}

// where names the place that gave a setting, for errors about it.
func (d *draft) where(name string) string {
	if items := d.values[name].items; len(items) > 0 {
		return items[0].where
	}
	return "--" + name
}
