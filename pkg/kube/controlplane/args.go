package controlplane

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/limited"
)

// excludes lists, for a flag, the flags that Kubernetes refuses beside it, as patterns of path.Match.
var excludes = map[string][]string{
	"authorization-config":             {"authorization-mode", "authorization-webhook-*"},
	"authentication-config":            {"oidc-*"},
	"admission-control":                {"enable-admission-plugins", "disable-admission-plugins"},
	"service-account-signing-endpoint": {"service-account-key-file", "service-account-signing-key-file"},
	"cluster-signing-cert-file":        {"cluster-signing-*-cert-file", "cluster-signing-*-key-file"},
	"node-cidr-mask-size":              {"node-cidr-mask-size-ipv?"},
}

// configFiles are the API server's flags that name a YAML file which it cannot start without.
var configFiles = []string{"admission-control-config-file", "audit-policy-file", "authentication-config", "authorization-config"}

// byName holds the last value of each flag. Kubernetes reads an underscore in a name as a hyphen.
func byName(args []config.Arg) flags {
	given := flags{}
	for _, arg := range args {
		given[strings.ReplaceAll(arg.Name, "_", "-")] = arg.Value
	}
	return given
}

// HasEgressSelector reports whether the operator has told the API server how to dial. It then cannot reach a socket of its server.
func (c ControlPlane) HasEgressSelector() bool {
	return byName(c.cfg.Args.APIServer)["egress-selector-config-file"] != ""
}

// ElectsItself reports whether the operator's arguments say how the controller manager or the scheduler
// holds its election, or which API server it calls. Its server must then leave the election to it.
func (p Program) ElectsItself() bool {
	for name, value := range byName(p.Extra) {
		switch {
		case strings.HasPrefix(name, "leader-"), name == "enable-leader-migration":
			return true
		case name == "config", name == "kubeconfig", name == "master": // the scheduler's config names its kubeconfig
			return true
		}
		if name == "feature-gates" && (strings.Contains(value, "CoordinatedLeaderElection") || strings.Contains(value, "AllBeta")) {
			return true
		}
	}
	return false
}

// excludedBy returns the names in f that cannot go with an operator's flag.
func excludedBy(name, value string, f flags) (names []string) {
	patterns := excludes[name]
	if name == "authentication-config" {
		if file, _ := readConfigFile(value); file.Anonymous != nil { // CheckArgs reports the error
			patterns = append([]string{"anonymous-auth"}, patterns...)
		}
	}
	for _, other := range slices.Sorted(maps.Keys(f)) {
		if value != "" && slices.ContainsFunc(patterns, func(pattern string) bool {
			matched, _ := path.Match(pattern, other)
			return matched
		}) {
			names = append(names, other)
		}
	}
	return names
}

// giveWay takes out of quorate's own flags those that the operator's exclude.
func giveWay(own flags, extra []config.Arg) {
	for name, value := range byName(extra) {
		for _, excluded := range excludedBy(name, value, own) {
			delete(own, excluded)
		}
		if name == "disable-admission-plugins" && slices.Contains(strings.Split(value, ","), own["enable-admission-plugins"]) {
			delete(own, "enable-admission-plugins")
		}
	}
}

// CheckArgs refuses arguments that a program would parse, and then exit over again and again.
func (c ControlPlane) CheckArgs() error {
	var problems config.Problems
	for _, p := range c.Programs("") {
		given := byName(p.Extra)
		for _, name := range slices.Sorted(maps.Keys(given)) {
			var err error
			if clashes := excludedBy(name, given[name], given); len(clashes) > 0 {
				err = fmt.Errorf("it cannot go with %s; remove one", strings.Join(clashes, " or "))
			} else if slices.Contains(configFiles, name) && given[name] != "" {
				_, err = readConfigFile(given[name])
			} else if p.Name == ControllerManager && given["allocate-node-cidrs"] != "false" {
				err = c.checkNodeMask(name, given[name])
			}
			if err != nil {
				problems.Add(fmt.Errorf("--%s-arg %s: %w", p.Name, name, err))
			}
		}
	}
	return problems.Err()
}

// configFile is what quorate needs to know of one.
type configFile struct {
	Anonymous *struct{} `json:"anonymous"`
}

func readConfigFile(path string) (file configFile, err error) {
	data, err := limited.ReadFile(path, limited.MaxText)
	if err != nil {
		return file, fmt.Errorf("%w; put the file there first", err)
	}
	if yaml.Unmarshal(data, &file) != nil { // whose error may quote a secret
		return file, fmt.Errorf("%s is not a YAML or JSON object; correct it", path)
	}
	return file, nil
}

func nodeMaskFlag(pods netip.Prefix) string {
	if pods.Addr().Is4() {
		return "node-cidr-mask-size-ipv4"
	}
	return "node-cidr-mask-size-ipv6"
}

func defaultNodeMask(pods netip.Prefix) int {
	if pods.Addr().Is4() {
		return 24
	}
	return 64
}

// maxNodeBits bounds the number of Nodes' ranges in an IPv6 range, in the controller manager.
const maxNodeBits = 16

// nodeMask returns the length of a Node's range: the default if it fits. A smaller range is cut into four.
func nodeMask(pods netip.Prefix) int {
	switch bits := defaultNodeMask(pods); {
	case bits < pods.Bits():
		return pods.Bits() + 2
	case pods.Addr().Is6():
		return min(bits, pods.Bits()+maxNodeBits)
	default:
		return bits
	}
}

func (c ControlPlane) checkNodeMask(name, value string) error {
	ranges := c.cfg.Network.ClusterCIDRs
	if name == "node-cidr-mask-size" && len(ranges) > 1 {
		return errors.New("the cluster has two IP families; give node-cidr-mask-size-ipv4 or node-cidr-mask-size-ipv6")
	}
	for _, pods := range ranges {
		longest := pods.Addr().BitLen()
		if pods.Addr().Is6() {
			longest = min(longest, pods.Bits()+maxNodeBits)
		}
		bits, err := strconv.Atoi(value)
		if (name == "node-cidr-mask-size" || name == nodeMaskFlag(pods)) && err == nil && bits != 0 && (bits < pods.Bits() || bits > longest) {
			return fmt.Errorf("--cluster-cidr %s cannot be cut into ranges of /%d; give %d to %d", pods, bits, pods.Bits(), longest)
		}
	}
	return nil
}
