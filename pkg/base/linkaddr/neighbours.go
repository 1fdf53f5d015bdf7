package linkaddr

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
)

// probes is how often Probe asks, as a packet may be lost.
const probes = 3

// neighbours talks to the other hosts on a link about one address, in ARP or in IPv6's neighbour discovery.
type neighbours interface {
	ask() error
	// answer waits for a host that has the address, and returns its hardware or IP address.
	answer() (string, error)
	announce() error
	SetDeadline(time.Time) error
	Close() error
}

func (a Address) dial() (neighbours, error) {
	iface, err := net.InterfaceByIndex(a.link.Attrs().Index)
	if err != nil {
		return nil, err
	}
	if a.ip.Is4() {
		client, err := arp.Dial(iface)
		return overARP{client, a.ip}, err
	}
	conn, _, err := ndp.Listen(iface, ndp.Unspecified)
	return overNDP{conn, a.ip, iface.HardwareAddr}, err
}

// Probe returns the other host that answers for the address within a time, or "" if none does.
func (a Address) Probe(within time.Duration) (string, error) {
	n, err := a.dial()
	if err != nil {
		return "", err
	}
	defer func() { _ = n.Close() }()
	for range probes {
		if err := errors.Join(n.SetDeadline(time.Time{}), n.ask(), n.SetDeadline(time.Now().Add(within/probes))); err != nil {
			return "", err
		}
		if host, err := n.answer(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return host, err
		}
	}
	return "", nil
}

// Announce tells the other hosts and the switches on the link that this host has the address.
func (a Address) Announce() error {
	n, err := a.dial()
	if err != nil {
		return err
	}
	return errors.Join(n.SetDeadline(time.Now().Add(Lifetime/4)), n.announce(), n.Close())
}

type overARP struct {
	*arp.Client
	ip netip.Addr
}

// broadcast sends a request. From the unspecified address it is a probe, and from the address itself an announcement (RFC 5227).
func (n overARP) broadcast(from netip.Addr) error {
	packet, err := arp.NewPacket(arp.OperationRequest, n.HardwareAddr(), from, make(net.HardwareAddr, 6), n.ip)
	if err != nil {
		return err
	}
	return n.WriteTo(packet, net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff})
}

func (n overARP) ask() error      { return n.broadcast(netip.IPv4Unspecified()) }
func (n overARP) announce() error { return n.broadcast(n.ip) }

func (n overARP) answer() (string, error) {
	for {
		packet, _, err := n.Read()
		if err != nil {
			return "", err
		}
		if packet.Operation == arp.OperationReply && packet.SenderIP == n.ip {
			return packet.SenderHardwareAddr.String(), nil
		}
	}
}

type overNDP struct {
	*ndp.Conn
	ip  netip.Addr
	mac net.HardwareAddr
}

func (n overNDP) ask() error {
	group, err := ndp.SolicitedNodeMulticast(n.ip)
	if err != nil {
		return err
	}
	return n.WriteTo(&ndp.NeighborSolicitation{TargetAddress: n.ip, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: n.mac}}}, nil, group)
}

func (n overNDP) announce() error {
	return n.WriteTo(&ndp.NeighborAdvertisement{
		Override: true, TargetAddress: n.ip, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: n.mac}},
	}, nil, netip.IPv6LinkLocalAllNodes())
}

func (n overNDP) answer() (string, error) {
	for {
		message, _, _, err := n.ReadFrom()
		if err != nil {
			return "", err
		}
		advertisement, ok := message.(*ndp.NeighborAdvertisement)
		if !ok || advertisement.TargetAddress != n.ip {
			continue
		}
		host := n.ip.String()
		for _, option := range advertisement.Options {
			if link, ok := option.(*ndp.LinkLayerAddress); ok {
				host = link.Addr.String()
			}
		}
		if host != n.mac.String() { // this host answers too, for a second after a kill
			return host, nil
		}
	}
}
