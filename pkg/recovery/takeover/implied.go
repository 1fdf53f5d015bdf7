package takeover

import (
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
)

// kubeletDropIns is the folder in K3s's data dir whose files change the kubelet's configuration.
const kubeletDropIns = "agent/etc/kubelet.conf.d"

// takeImplied adds what K3s does on this host without a setting that says so.
func (p *plan) takeImplied(s settings) {
	// An operator who has edited one of K3s's manifests keeps K3s from writing it again.
	for word, pattern := range map[string]string{"coredns": "coredns*.skip", "local-storage": "local-storage*.skip", "metrics-server": "metrics-server/*.skip"} {
		if skips, _ := filepath.Glob(p.k3sFile("server", "manifests", pattern)); len(skips) > 0 && p.role == serverRole && !slices.Contains(s["disable"], word) {
			s["disable"] = append(s["disable"], word)
			p.change("%s is disabled, as %s keeps your own version of it.", word, skips[0])
		}
	}
	if name := s.get("flannel-iface"); name != "" && s["node-ip"] == nil {
		if ip := addressOn(name); ip.IsValid() {
			s["node-ip"] = []string{ip.String()}
		}
	}
	own := p.dir.Path("from-k3s", kubeletDropIns)
	isOwn := func(name string) bool { return strings.HasSuffix(name, ".conf") && name != "00-k3s-defaults.conf" }
	if s.arg("kubelet-arg", "config-dir") == "" {
		if names := p.copyEach(p.k3sFile(kubeletDropIns), own, isOwn); len(names) > 0 {
			s["kubelet-arg"] = append(s["kubelet-arg"], "config-dir="+own)
			p.keep("The kubelet's drop-ins, in %s.", own)
		}
	}
}

// addressOn returns the one that K3s takes for the node IP: an interface's first IPv4 address, or else its first.
func addressOn(name string) (first netip.Addr) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return first
	}
	addresses, _ := link.Addrs() // without any, the start names the interface
	for _, address := range addresses {
		if prefix, _ := netip.ParsePrefix(address.String()); prefix.Addr().IsGlobalUnicast() && (!first.IsValid() || prefix.Addr().Is4() && !first.Is4()) {
			first = prefix.Addr()
		}
	}
	return first
}
