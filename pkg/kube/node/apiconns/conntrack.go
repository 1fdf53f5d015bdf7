package apiconns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// endConnections ends the TCP connections that this host has sent from a Service's address to one server.
// It returns how many clients it has told so.
func endConnections(service, server netip.AddrPort) (int, error) {
	family := netlink.InetFamily(unix.AF_INET6)
	if service.Addr().Is4() {
		family = unix.AF_INET
	}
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
	if _, failure := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, found); failure != nil && !errors.Is(failure, netlink.ErrDumpInterrupted) {
		err = errors.Join(err, fmt.Errorf("delete the tracked connections: %w", failure))
	}
	return ended, err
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

func addrPort(ip net.IP, port uint16) netip.AddrPort {
	address, _ := netip.AddrFromSlice(ip) // an invalid one equals no address of interest
	return netip.AddrPortFrom(address.Unmap(), port)
}
