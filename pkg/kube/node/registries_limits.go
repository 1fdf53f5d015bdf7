package node

import (
	"fmt"
	"net/url"

	"go.yaml.in/yaml/v3"

	"quorate.dev/quorate/pkg/base/limited"
)

// The limits of registries.yaml.
const (
	maxRegistriesFile = 1 * limited.MiB
	// maxRegistriesExpanded is for the file with its aliases expanded, and for containerd's files made from it.
	maxRegistriesExpanded = 16 * limited.MiB
	maxRegistriesValues   = 20_000
)

// checkRegistriesLimits refuses a file that would take too much time or memory to decode.
func checkRegistriesLimits(data []byte) error {
	var document yaml.Node
	if yaml.Unmarshal(data, &document) != nil {
		return nil //nolint:nilerr // decoding stops at the same place, and reports it
	}
	extent, err := limited.MeasureYAML(&document, maxRegistriesExpanded)
	if err != nil {
		return err
	}
	if extent.Values > maxRegistriesValues {
		return fmt.Errorf("it has more than %d fields and list items; remove some", maxRegistriesValues)
	}
	return checkUniqueKeys(&document)
}

// checkUniqueKeys stops at the first repeated key. The decoder would write an error for every pair of them.
func checkUniqueKeys(n *yaml.Node) error {
	lines := map[string]int{}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			if first, repeated := lines[child.Value]; repeated {
				return fmt.Errorf("line %d: mapping key %.64q already defined at line %d; keep one", child.Line, child.Value, first)
			}
			lines[child.Value] = child.Line
		}
		if err := checkUniqueKeys(child); err != nil {
			return err
		}
	}
	return nil
}

// checkHostsSize refuses what hostsFiles would multiply: it repeats a host's TLS settings
// for each endpoint on it, the mirror "*" for each registry under configs, and the settings of "*" for each host.
func (r registries) checkHostsSize() error {
	everywhere := len(r.Configs[anyRegistry].TLS.toml())
	if a := r.Configs[anyRegistry].Auth; a != nil {
		everywhere += len(a.Username + a.Password + a.Auth + a.IdentityToken)
	}
	total := limited.Size(everywhere * (len(r.namedHosts()) + len(r.Mirrors)))
	if total > maxRegistriesExpanded {
		return fmt.Errorf(`its configs for "*" come to more than %s of settings for containerd; shorten them`, maxRegistriesExpanded)
	}
	for name, m := range r.Mirrors {
		prefix, _ := m.prefix()
		copies := 1
		if name == "*" {
			copies += len(r.Configs)
		}
		for _, endpoint := range m.Endpoints {
			u, _ := url.Parse(endpoint) // checked when it was read
			const tableSize = 50
			total += limited.Size(copies * (tableSize + len(endpoint) + len(prefix) + len(r.configFor(u.Host).TLS.toml())))
			if total > maxRegistriesExpanded {
				return fmt.Errorf("its mirrors come to more than %s of settings for containerd; list fewer endpoints",
					maxRegistriesExpanded)
			}
		}
	}
	return nil
}
