// Package hostprobe finds out whether another host answers, quickly and without false alarms.
package hostprobe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Interval is the usual time between two probes of a host that answers.
const Interval = 250 * time.Millisecond

// kernelStep makes a host on a quick link Silent half a second after the first probe that it misses.
const kernelStep = 50 * time.Millisecond

// dialer holds back the last packet of TCP's handshake, and ends with a reset. So no program on the other host sees a connection.
var dialer = net.Dialer{KeepAlive: -1, Control: func(_, _ string, c syscall.RawConn) error {
	var quiet, reset error
	err := c.Control(func(fd uintptr) {
		quiet = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
		reset = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	return errors.Join(err, quiet, reset)
}}

// Probe returns nil if the kernel at an address answers before ctx ends, whether the port is open or closed.
// It needs no rights and nothing on that host, and passes any firewall that lets the port through.
func Probe(ctx context.Context, address netip.AddrPort) error {
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, address)
	if err == nil {
		return conn.Close()
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	}
	return err
}

// Watch runs a Watcher of the kernel at an address.
func Watch(ctx context.Context, address netip.AddrPort, interval func() time.Duration, tell func(State)) {
	Watcher{Probe: func(ctx context.Context) error { return Probe(ctx, address) }, Interval: interval, Step: kernelStep}.Run(ctx, tell)
}
