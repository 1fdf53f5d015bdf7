// Package hostprobe finds out whether another host's kernel answers.
//
// It needs no rights and nothing on that host, and passes any firewall that lets the probed port through.
package hostprobe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// dialer holds back the last packet of TCP's handshake, and ends with a reset. So no program on the other host sees a connection.
var dialer = net.Dialer{KeepAlive: -1, Control: func(_, _ string, c syscall.RawConn) (err error) {
	return errors.Join(c.Control(func(fd uintptr) {
		err = errors.Join(
			unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0),
			unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}),
		)
	}), err)
}}

// Probe returns nil if the kernel at an address answers before ctx ends, whether the port is open or closed.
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
