package takeover

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/recovery/k3s"
)

// judgeVersions compares the minor versions of K3s's Kubernetes with quorate's own.
func judgeVersions(oldest, newest, own uint, f *findings) {
	switch {
	case newest == 0:
		f.change("No Node shows K3s's version. It must be from 1.%d to 1.%d.", own-reach, own)
	case newest > own:
		f.block("K3s runs Kubernetes 1.%d, which is newer than this quorate's 1.%d. Use a later quorate.", newest, own)
	case oldest < own-reach:
		f.block("K3s runs Kubernetes 1.%d, which is out of reach. Upgrade K3s to v1.%d first, one minor version at a time.", oldest, own-reach)
	case oldest < own:
		f.change("Kubernetes goes from 1.%d to 1.%d, through each version between. Check that your charts and controllers support that.", oldest, own)
	}
}

// judgeNode compares the first server's settings with K3s's Node of that name.
func (s *survey) judgeNode(cfg *config.Server, f *findings) {
	switch node := s.node(cfg.Name); {
	case cfg.Disable.Etcd || cfg.Disable.APIServer:
		f.block("The first server needs both etcd and the API server. Add --disable-etcd=false --disable-apiserver=false.")
	case node == nil:
		f.change("K3s has no Node %s, so this server gets a new one. If that is not meant, give --node-name.", cfg.Name)
	case !isServer(node):
		f.block("Node %s is one of K3s's agents. Give --node-name the name of this server.", cfg.Name)
	case !slices.Contains(addressesOf(node, corev1.NodeInternalIP), cfg.IP().String()):
		f.change("Node %s gets the address %s in place of %s. If that is not meant, give --node-ip.", node.Name, cfg.IP(), listing.Short(addressesOf(node, corev1.NodeInternalIP)))
	}
}

// judgeNetwork compares the settings with what the data shows, as K3s stores none of them.
func (s *survey) judgeNetwork(n config.Network, choseBackend bool, f *findings) {
	within := func(ranges []netip.Prefix, text string) bool {
		ip, err := netip.ParseAddr(strings.Split(text, "/")[0])
		return err != nil || slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(ip) })
	}
	if !within(n.ServiceCIDRs, s.apiIP) {
		f.block("The Service kubernetes has the address %s, which is outside %s. Give K3s's --service-cidr.", s.apiIP, n.ServiceCIDRs)
	} else if len(s.dnsIPs) > 0 && len(n.ClusterDNS) > 0 && s.dnsIPs[0] != n.ClusterDNS[0].String() {
		f.block("The Service kube-dns has the address %s, and not %s. Give K3s's --cluster-dns.", s.dnsIPs[0], n.ClusterDNS[0])
	}
	var outside, wireGuard []string
	for _, node := range s.nodes {
		if slices.ContainsFunc(node.Spec.PodCIDRs, func(pods string) bool { return !within(n.ClusterCIDRs, pods) }) {
			outside = append(outside, node.Name)
		}
		if strings.HasPrefix(node.Annotations["flannel.alpha.coreos.com/backend-type"], "wireguard") && !choseBackend {
			wireGuard = append(wireGuard, node.Name)
		}
	}
	if len(outside) > 0 {
		f.block("The Pod ranges of %s are outside %s. Give K3s's --cluster-cidr.", listing.Short(outside), n.ClusterCIDRs)
	}
	if len(wireGuard) > 0 {
		f.block("Flannel uses WireGuard on %s, which quorate lacks. If Pods' traffic may go unencrypted, give --flannel-backend vxlan on every server.", listing.Short(wireGuard))
	}
}

// takeWelcome takes the settings that a host must share with the first server. applied is the revision of K3s's data here.
func (p *plan) takeWelcome(welcome k3s.Welcome, applied int64) error {
	p.origin = welcome.Origin
	for name, on := range map[string]bool{"disable-kube-proxy": p.origin.DisableKubeProxy, "flannel-ipv6-masq": p.origin.FlannelIPv6Masq} {
		if on && p.own[name] == nil {
			p.settings[name] = []string{"true"}
		}
	}
	if p.own["default-local-storage-path"] != nil && p.settings.get("default-local-storage-path") != p.origin.VolumesTo {
		return fmt.Errorf("the volumes are in %s on every host, as the first server has chosen; leave out --default-local-storage-path", p.origin.VolumesTo)
	}
	if s := welcome.Settings; p.role == serverRole {
		for name, value := range map[string]string{
			"cluster-cidr": process.Join(s.ClusterCIDRs), "service-cidr": process.Join(s.ServiceCIDRs), "cluster-dns": process.Join(s.ClusterDNS),
			"cluster-domain": s.ClusterDomain, "service-node-port-range": s.NodePortRange, "flannel-backend": string(s.Flannel),
		} {
			p.settings[name] = []string{value}
		}
		delete(p.settings, "secrets-encryption") // it follows the cluster
	}
	p.keep("This host joins %s as one of its %ss.", p.first.URL, p.role)
	if applied > p.origin.Revision && !p.AcceptOlder {
		return fmt.Errorf("K3s's data on this server reaches revision %d, and the first server's only %d, so writes are missing there; "+
			"roll that one back and begin on this one, or add --accept-older-data", applied, p.origin.Revision)
	}
	return nil
}

// judgeStart reports whether the service is ready or has failed, from systemd's SubState and the crash loop that the server reports, if any.
func judgeStart(state, crashLoop string) (ready bool, err error) {
	switch {
	case state == "failed" || strings.HasPrefix(state, "auto-restart"):
		return false, errors.New("it has exited")
	// To systemd, a service whose API server keeps crashing is still starting.
	case state != "running" && crashLoop != "":
		return false, errors.New(crashLoop)
	}
	return state == "running", nil
}
