package config

import (
	"fmt"
	"net/netip"
	"slices"
)

const (
	clusterCIDRv4 = "10.42.0.0/16"
	serviceCIDRv4 = "10.43.0.0/16"
	clusterCIDRv6 = "fd00:42::/56"
	serviceCIDRv6 = "fd00:43::/112"

	// dnsOffset is the place of the DNS Service in a service range.
	dnsOffset = 10
	// minPodBits leaves four Nodes eight addresses each.
	minPodBits = 5
)

// DefaultNetwork returns the Pod network of an IPv4 cluster that was given no settings.
func DefaultNetwork() Network {
	return Network{ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix(clusterCIDRv4)}, Flannel: FlannelVXLAN}
}

// completeNetwork defaults the ranges to the node IP's family, and DNS to the ranges.
func (d *draft) completeNetwork() error {
	n := &d.Network
	cluster, service := clusterCIDRv4, serviceCIDRv4
	if d.IP().Is6() {
		cluster, service = clusterCIDRv6, serviceCIDRv6
	}
	if len(n.ClusterCIDRs) == 0 {
		n.ClusterCIDRs = []netip.Prefix{netip.MustParsePrefix(cluster)}
	}
	if len(n.ServiceCIDRs) == 0 {
		n.ServiceCIDRs = []netip.Prefix{netip.MustParsePrefix(service)}
	}
	if len(n.ClusterDNS) > 0 {
		return nil
	}
	for _, cidr := range n.ServiceCIDRs {
		ip := cidr.Addr()
		for range dnsOffset {
			ip = ip.Next()
		}
		if !cidr.Contains(ip) {
			return fmt.Errorf("%s: %s is too small to hold the DNS address; give a larger range", d.where("service-cidr"), cidr)
		}
		n.ClusterDNS = append(n.ClusterDNS, ip)
	}
	return nil
}

// checkNetwork refuses now what would otherwise make a Kubernetes program exit over and over.
func (d *draft) checkNetwork() error {
	n := &d.Network
	if err := d.checkRanges("cluster-cidr", n.ClusterCIDRs); err != nil {
		return err
	}
	if err := d.checkRanges("service-cidr", n.ServiceCIDRs); err != nil {
		return err
	}
	if ip := d.Advertise.Addr(); ip.Is4() != d.IP().Is4() {
		return fmt.Errorf("%s: %s is not %s like the node IP %s; give an address of that family", d.where("advertise-address"), ip, family(d.IP()), d.IP())
	}
	for _, pods := range n.ClusterCIDRs {
		if pods.Addr().BitLen()-pods.Bits() < minPodBits {
			return fmt.Errorf("%s: %s is too small to share among Nodes; give at least a /%d", d.where("cluster-cidr"), pods, pods.Addr().BitLen()-minPodBits)
		}
		if i := slices.IndexFunc(n.ServiceCIDRs, pods.Overlaps); i >= 0 {
			return fmt.Errorf("--cluster-cidr %s overlaps --service-cidr %s; move one of them", pods, n.ServiceCIDRs[i])
		}
	}
	for _, ip := range n.ClusterDNS {
		i := slices.IndexFunc(n.ServiceCIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
		if i < 0 {
			return fmt.Errorf("%s: %s is outside --service-cidr %v; give an address inside it", d.where("cluster-dns"), ip, n.ServiceCIDRs)
		}
		if first := n.ServiceCIDRs[i].Addr(); ip == first || ip == first.Next() {
			return fmt.Errorf("%s: the first two addresses of %s are reserved; give a later one", d.where("cluster-dns"), n.ServiceCIDRs[i])
		}
	}
	return nil
}

func (d *draft) checkRanges(name string, cidrs []netip.Prefix) error {
	var starts []netip.Addr
	for _, cidr := range cidrs {
		starts = append(starts, cidr.Addr())
	}
	if err := d.checkOnePerFamily(name, starts); err != nil {
		return err
	}
	if starts[0].Is4() != d.IP().Is4() {
		return fmt.Errorf("%s: %s is %s but the node IP %s is not; put an %s range first, or change --node-ip",
			d.where(name), cidrs[0], family(starts[0]), d.IP(), family(d.IP()))
	}
	return nil
}

func family(ip netip.Addr) string {
	if ip.Is4() {
		return "IPv4"
	}
	return "IPv6"
}

func (d *draft) checkVIPs() error {
	if d.APIVIPInterface != "" && len(d.APIVIPs) == 0 && !d.refused("api-vip") {
		return fmt.Errorf("%s has no effect without --api-vip; give that too, or remove it", d.where("api-vip-interface"))
	}
	for _, ip := range d.APIVIPs {
		switch where := d.where("api-vip"); {
		case !ip.IsGlobalUnicast():
			return fmt.Errorf("%s: other hosts cannot reach %s; choose a free address in the servers' subnet", where, ip)
		case slices.Contains(d.AllIPs(), ip):
			return fmt.Errorf("%s: %s is this host's own address, which cannot move; choose a free one", where, ip)
		case slices.ContainsFunc(slices.Concat(d.Network.ClusterCIDRs, d.Network.ServiceCIDRs), func(cidr netip.Prefix) bool { return cidr.Contains(ip) }):
			return fmt.Errorf("%s: %s is in the range of Pods or of Services; choose a free address in the servers' subnet", where, ip)
		case !d.BindAddress.IsUnspecified():
			return fmt.Errorf("%s: this server listens only on %s, and so would not answer on %s; set --bind-address 0.0.0.0", where, d.BindAddress, ip)
		}
	}
	return d.checkOnePerFamily("api-vip", d.APIVIPs)
}
