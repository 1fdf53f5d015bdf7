package proxy

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// Listen opens a TCP port, or says in an operator's terms why user cannot have it.
func Listen(address netip.AddrPort, user string) (net.Listener, error) {
	l, err := net.Listen("tcp", address.String())
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s needs %s, and that port is in use; stop the program that holds it (ss -ltnp names it), or choose another address", user, address)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%s cannot listen on %s, which is not an address of this host; correct --node-ip or --bind-address", user, address.Addr())
	case err != nil:
		return nil, fmt.Errorf("%s cannot listen: %w; choose another address or port", user, err)
	}
	return l, nil
}

// Ports says who needs which address.
type Ports map[netip.AddrPort]string

// Check reports the first port that cannot be had.
func (p Ports) Check() error {
	for _, address := range slices.SortedFunc(maps.Keys(p), netip.AddrPort.Compare) {
		l, err := Listen(address, p[address])
		if err != nil {
			return err
		}
		_ = l.Close()
	}
	return nil
}
