package deadconns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// endConnections ends the TCP connections that this host has sent from a Service's address to one server.
// It returns how many clients it has told so.
func endConnections(service, server netip.AddrPort) (int, error) {
	family := familyOf(service.Addr())
	flows, err := netlink.ConntrackTableList(netlink.ConntrackTable, family)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // the next search finds the rest
		return 0, fmt.Errorf("list the tracked connections: %w", err)
	}
	found := connections{service: service, server: server, clients: map[netip.AddrPort]bool{}}
	for _, flow := range flows {
		if client, ok := found.clientOf(flow); ok {
			found.clients[client] = true
		}
	}
	if len(found.clients) == 0 {
		return 0, nil
	}
	ended, err := found.abortSockets()
	// This is for the clients that are still connecting, or whose sockets are out of reach. Their next packet goes to
	// another server, which accepts a new connection and resets an old one.
	_, failure := deleteFlows(family, found)
	return ended, errors.Join(err, failure)
}

// connections lead from some clients, through a Service, to one server.
type connections struct {
	service, server netip.AddrPort
	clients         map[netip.AddrPort]bool
}

func (c connections) clientOf(flow *netlink.ConntrackFlow) (_ netip.AddrPort, ok bool) {
	out, back := flow.Forward, flow.Reverse
	ok = out.Protocol == unix.IPPROTO_TCP && addrPort(out.DstIP, out.DstPort) == c.service && addrPort(back.SrcIP, back.SrcPort) == c.server
	return addrPort(out.SrcIP, out.SrcPort), ok
}

// MatchConntrackFlow reports whether a flow is one of them.
func (c connections) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	client, ok := c.clientOf(flow)
	return ok && c.clients[client]
}

// clearAttempts deletes the attempts to connect that this host has sent on to some addresses, and that have had no answer.
func clearAttempts(to []netip.Prefix) (cleared int, err error) {
	families := map[netlink.InetFamily]bool{}
	for _, prefix := range to {
		families[familyOf(prefix.Addr())] = true
	}
	for family := range families {
		deleted, failure := deleteFlows(family, attempts(to))
		cleared, err = cleared+deleted, errors.Join(err, failure)
	}
	return cleared, err
}

// attempts lead through any Service to these addresses.
type attempts []netip.Prefix

// MatchConntrackFlow reports whether a flow is one of them.
func (a attempts) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	tcp, _ := flow.ProtoInfo.(*netlink.ProtoInfoTCP)
	asked, reached := addrPort(flow.Forward.DstIP, flow.Forward.DstPort), addrPort(flow.Reverse.SrcIP, flow.Reverse.SrcPort)
	return tcp != nil && tcp.State == nl.TCP_CONNTRACK_SYN_SENT && asked != reached &&
		slices.ContainsFunc(a, func(p netip.Prefix) bool { return p.Contains(reached.Addr()) })
}

func deleteFlows(family netlink.InetFamily, which netlink.CustomConntrackFilter) (int, error) {
	deleted, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, which)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // the next search finds the rest
		return int(deleted), fmt.Errorf("delete the tracked connections: %w", err)
	}
	return int(deleted), nil
}

func familyOf(address netip.Addr) netlink.InetFamily {
	if address.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func addrPort(ip net.IP, port uint16) netip.AddrPort {
	address, _ := netip.AddrFromSlice(ip) // an invalid one equals no address of interest
	return netip.AddrPortFrom(address.Unmap(), port)
}
