package main

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/subnet"
)

// findUplink picks the interface and the addresses by which other nodes reach
// this one. Unlike flannel's own lookup, it needs no default route.
func findUplink(config *subnet.Config, nodeIPs, name string) (*backend.ExternalInterface, error) {
	var wanted []net.IP
	for text := range strings.SplitSeq(nodeIPs, ",") {
		address := net.ParseIP(strings.TrimSpace(text))
		if address == nil {
			return nil, fmt.Errorf("--node-ip %q is not an IP address", text)
		}
		wanted = append(wanted, address)
	}
	iface, held, err := findInterface(name, wanted[0])
	if err != nil {
		return nil, err
	}

	uplink := &backend.ExternalInterface{Iface: iface, IfaceName: iface.Name}
	if config.EnableIPv4 {
		if uplink.IfaceAddr = choose(held, wanted, true); uplink.IfaceAddr == nil {
			return nil, fmt.Errorf("the cluster uses IPv4, but %s has no such address", iface.Name)
		}
	}
	if config.EnableIPv6 {
		if uplink.IfaceV6Addr = choose(held, wanted, false); uplink.IfaceV6Addr == nil {
			return nil, fmt.Errorf("the cluster uses IPv6, but %s has no such address", iface.Name)
		}
	}
	uplink.ExtAddr, uplink.ExtV6Addr = uplink.IfaceAddr, uplink.IfaceV6Addr
	return uplink, nil
}

// findInterface returns the named interface, or without a name the one that
// holds address, and all its addresses.
func findInterface(name string, address net.IP) (*net.Interface, []net.IP, error) {
	all, err := net.Interfaces()
	if err != nil {
		return nil, nil, err
	}
	for _, iface := range all {
		prefixes, err := iface.Addrs()
		if err != nil {
			return nil, nil, err
		}
		held := subnetsFirst(prefixes)
		if iface.Name == name || name == "" && slices.ContainsFunc(held, address.Equal) {
			return &iface, held, nil
		}
	}
	if name != "" {
		return nil, nil, fmt.Errorf("this host has no interface %s", name)
	}
	return nil, nil, fmt.Errorf("no interface has the node's address %s", address)
}

// subnetsFirst puts last the addresses without a subnet, which may be an --api-vip that is about to move.
func subnetsFirst(prefixes []net.Addr) []net.IP {
	var first, last []net.IP
	for _, prefix := range prefixes {
		if network, ok := prefix.(*net.IPNet); !ok {
			continue
		} else if ones, bits := network.Mask.Size(); ones < bits {
			first = append(first, network.IP)
		} else {
			last = append(last, network.IP)
		}
	}
	return append(first, last...)
}

// choose returns a held address of one family, a wanted one if possible.
func choose(held, wanted []net.IP, ipv4 bool) net.IP {
	var fallback net.IP
	for _, address := range held {
		switch {
		case (address.To4() != nil) != ipv4:
		case slices.ContainsFunc(wanted, address.Equal):
			return address
		case fallback == nil && address.IsGlobalUnicast():
			fallback = address
		}
	}
	return fallback
}
