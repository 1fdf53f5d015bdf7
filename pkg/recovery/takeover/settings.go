package takeover

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/pkg/base/config"
)

// K3s's and quorate's places on a host.
const (
	k3sDataDir, k3sEtc = "/var/lib/rancher/k3s", "/etc/rancher/k3s"
	k3sNodeDir         = "/etc/rancher/node"
	ownEtc             = "/etc/quorate"
)

// A role is a host's, by the command that it runs.
type role string

const (
	serverRole role = "server"
	agentRole  role = "agent"
)

// settings are quorate's, by name.
type settings map[string][]string

func settingsOf(given []config.Given) settings {
	s := settings{}
	for _, g := range given {
		s[g.Name] = g.Values
	}
	return s
}

func (s settings) get(name string) string {
	if values := s[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// arg returns the last value that a setting such as kubelet-arg gives to one of its program's flags.
func (s settings) arg(name, flag string) (value string) {
	for _, text := range s[name] {
		if given, is := strings.CutPrefix(strings.TrimLeft(text, "-"), flag+"="); is {
			value = given
		}
	}
	return value
}

func (s settings) isOn(name string) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(s.get(name)))
}

func (s settings) args() (args []string) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		for _, value := range s[name] {
			args = append(args, "--"+name+"="+value)
		}
	}
	return args
}

func (s settings) yaml() []byte {
	text := []byte("# Written by `quorate takeover k3s`, from K3s's settings.\n")
	for _, name := range slices.Sorted(maps.Keys(s)) {
		line, _ := yaml.Marshal(map[string][]string{name: s[name]}) // strings always marshal
		if len(s[name]) == 1 {
			line, _ = yaml.Marshal(map[string]string{name: s[name][0]})
		}
		text = append(text, line...)
	}
	return text
}

// These hold patterns of path.Match.
var (
	// replaced are the settings that the takeover works out by itself.
	replaced = []string{"data-dir", "server", "cluster-init", "cluster-reset*", "token*", "agent-token*", "with-node-id", "secrets-encryption*", "supervisor-port"}
	// additive are those to which the operator's values add, as replacing them would turn on what K3s has off, or lock clients out.
	additive = []string{"disable", "tls-san"}
	// dispensable are refused settings that a cluster works without.
	dispensable = []string{
		"helm-job-image", "servicelb-namespace", "egress-selector-mode", "tls-san-security", "prefer-bundled-bin", "supervisor-metrics", "enable-pprof", "kine-tls",
		"embedded-registry", "system-default-registry", "airgap-extra-registry", "kube-cloud-controller*", "apiserver-*", "etcd-snapshot-restrictions",
	}
	// outward are those by which a rehearsal would write outside its data dir.
	outward = []string{"etcd-s3*", "etcd-snapshot-dir", "write-kubeconfig*", "log", "default-local-storage-path"}
	// ofCluster are those that hold on any host, and so can be taken from what a Node has recorded.
	ofCluster = []string{"cluster-cidr", "service-*", "cluster-dns", "cluster-domain", "flannel-backend", "disable", "disable-*-policy", "disable-*-controller", "disable-kube-proxy", "tls-san", "datastore-endpoint"}
)

func among(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// A translation turns K3s's settings into quorate's.
type translation struct {
	role role
	// own are the operator's, which beat K3s's. without names those to leave out.
	own       settings
	without   []string
	noInstall bool
}

func (t translation) apply(k3s []config.Given, f *findings) settings {
	s := settings{}
	known := func(name string) bool {
		return slices.ContainsFunc(config.FlagsOf(string(t.role)), func(flag config.Flag) bool { return flag.Name == name })
	}
	for _, g := range k3s {
		switch addon, _ := strings.CutPrefix(g.Name, "disable-"); {
		case among(replaced, g.Name):
		case t.own[g.Name] != nil && !slices.Contains(additive, g.Name):
			if !slices.Equal(g.Values, t.own[g.Name]) {
				f.change("%s is replaced by your --%s.", g.Where, g.Name)
			}
		case slices.Contains(t.without, g.Name):
			f.change("%s is left out, as you have asked.", g.Where)
		case t.role == agentRole && !known(g.Name) && (!g.K3sOnly || g.Refusal == nil): // K3s's agents ignore it too
		case g.Name == "disable":
			s[g.Name] = slices.DeleteFunc(slices.Clone(g.Values), func(word string) bool {
				return word != "coredns" && !slices.Contains(config.AllAddons, config.Addon(word))
			})
		case g.Refusal != nil && among(dispensable, g.Name):
			f.change("%s is left out, as quorate has no such setting.", g.Where)
		case g.Refusal != nil && strings.HasPrefix(g.Name, "datastore-"):
			f.block("%s: quorate takes over only embedded etcd and SQLite, and no external datastore.", g.Where)
		case g.Refusal != nil:
			f.block("%s. To go on without it, add --without %s.", strings.ReplaceAll(g.Refusal.Error(), "\n", "; "), g.Name)
		case t.noInstall && among(outward, g.Name):
			f.change("%s is left out, so that the new cluster writes only to its data dir. Give it to `quorate server` yourself.", g.Where)
		case !g.K3sOnly || slices.Contains(config.AllAddons, config.Addon(addon)):
			s[g.Name] = g.Values
		}
	}
	// K3s's snapshots have the same names as quorate's, so retention would delete them.
	for _, name := range []string{"etcd-snapshot-dir", "etcd-s3-folder"} {
		if t.own[name] == nil && (s[name] != nil || name == "etcd-s3-folder" && s["etcd-s3-bucket"] != nil) {
			s[name] = []string{path.Join(s.get(name), "quorate")}
			f.change("%s is now %s, which keeps quorate's backups apart from K3s's.", name, s.get(name))
		}
	}
	for name, values := range t.own {
		s[name] = slices.Concat(s[name], values)
	}
	maps.DeleteFunc(s, func(_ string, values []string) bool { return len(values) == 0 })
	return s
}

// A move is a file or a folder that gets a new place.
type move struct{ from, to string }

// relocate points the settings that name a path in one of K3s's folders, which its uninstaller deletes, to a new place. It returns the paths.
func (s settings) relocate(folders ...move) (moves []move) {
	for _, folder := range folders {
		inside := regexp.MustCompile(`^([\w.-]+=)?` + regexp.QuoteMeta(folder.from) + `(/.*)$`)
		for _, name := range slices.Sorted(maps.Keys(s)) {
			for i, value := range s[name] {
				if parts := inside.FindStringSubmatch(value); parts != nil && name != "data-dir" {
					to := filepath.Join(folder.to, parts[2])
					s[name] = slices.Concat(s[name][:i], []string{parts[1] + to}, s[name][i+1:])
					// What K3s only writes, or mounts into, is not worth a copy.
					if !among([]string{"log", "*log-path=", "root-dir=", "write-kubeconfig", "etcd-snapshot-dir"}, cmp.Or(parts[1], name)) {
						moves = append(moves, move{filepath.Join(folder.from, parts[2]), to})
					}
				}
			}
		}
	}
	return moves
}
