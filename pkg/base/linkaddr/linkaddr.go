// Package linkaddr puts an address on a network interface for a second at a time.
//
// The kernel removes it unless it is renewed, so it does not outlive a process that is killed or frozen.
package linkaddr

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Lifetime is how long a renewal lasts. The kernel counts in seconds, and is up to a third of one late.
const Lifetime = time.Second

// An Address is an IP address, and the interface that it belongs on.
type Address struct {
	ip   netip.Addr
	link netlink.Link
}

// Find picks the interface for ip: the named one, or else the one whose subnet holds it.
func Find(ip netip.Addr, name string) (Address, error) {
	held, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return Address{}, err
	}
	if slices.ContainsFunc(held, func(a netlink.Addr) bool { return a.IP.Equal(ip.AsSlice()) && !isRenewed(a) }) {
		return Address{}, fmt.Errorf("%s is already an address of this host; choose a free one, or stop the program that put it there", ip)
	}
	var link netlink.Link
	if name != "" {
		if link, err = netlink.LinkByName(name); err != nil {
			return Address{}, fmt.Errorf("this host has no interface %q; correct --api-vip-interface", name)
		}
	} else if i := slices.IndexFunc(held, func(a netlink.Addr) bool { return a.Contains(ip.AsSlice()) && !isRenewed(a) }); i < 0 {
		return Address{}, fmt.Errorf("%s is on no link of this host; choose a free address in the servers' subnet, or give --api-vip-interface", ip)
	} else if isEdge(ip, held[i].IPNet) {
		return Address{}, fmt.Errorf("%s is the first or last address of its subnet, which no host may have; choose another", ip)
	} else if link, err = netlink.LinkByIndex(held[i].LinkIndex); err != nil {
		return Address{}, err
	}
	if attrs := link.Attrs(); len(attrs.HardwareAddr) != 6 || attrs.RawFlags&(unix.IFF_LOOPBACK|unix.IFF_NOARP) != 0 {
		return Address{}, fmt.Errorf("%s would be on %s, which is not an Ethernet link; use a load balancer instead", ip, attrs.Name)
	}
	return Address{ip, link}, nil
}

// isEdge reports whether ip is the network or the broadcast address of an IPv4 subnet.
func isEdge(ip netip.Addr, subnet *net.IPNet) bool {
	bits, _ := subnet.Mask.Size()
	prefix := netip.PrefixFrom(ip, bits)
	return ip.Is4() && (!prefix.Contains(ip.Prev()) || !prefix.Contains(ip.Next()))
}

// isRenewed reports whether an address is one that Renew has put there.
func isRenewed(a netlink.Addr) bool {
	ones, bits := a.Mask.Size()
	return ones == bits && a.PreferedLft == 0 && a.ValidLft <= int(Lifetime.Seconds())
}

// Own returns ip, unless Renew has put that there. It then returns one of the interface's own addresses.
func Own(ip netip.Addr) netip.Addr {
	held, _ := netlink.AddrList(nil, netlink.FAMILY_ALL) // without a list, ip is the best that is known
	i := slices.IndexFunc(held, func(a netlink.Addr) bool { return a.IP.Equal(ip.AsSlice()) && isRenewed(a) })
	for _, a := range held {
		other, _ := netip.AddrFromSlice(a.IP)
		if other = other.Unmap(); i >= 0 && a.LinkIndex == held[i].LinkIndex && other.Is4() == ip.Is4() && other.IsGlobalUnicast() && !isRenewed(a) {
			return other
		}
	}
	return ip
}

// Interface returns the interface's name.
func (a Address) Interface() string { return a.link.Attrs().Name }

// Up reports whether the interface still exists, and has a carrier.
func (a Address) Up() bool {
	if a.link == nil {
		return false
	}
	link, err := netlink.LinkByIndex(a.link.Attrs().Index)
	return err == nil && link.Attrs().RawFlags&unix.IFF_RUNNING != 0
}

// Renew keeps the address on the interface for Lifetime from now.
func (a Address) Renew() error { return netlink.AddrReplace(a.link, a.entry()) }

// Remove takes it off at once, if it is there.
func (a Address) Remove() error {
	err := netlink.AddrDel(a.link, a.entry())
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// entry has no subnet and is never preferred, so that the host does not use it as the source of its own traffic.
func (a Address) entry() *netlink.Addr {
	return &netlink.Addr{
		IPNet: netlink.NewIPNet(a.ip.AsSlice()), ValidLft: int(Lifetime.Seconds()), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE,
	}
}
