package identity

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/proxy"
)

const (
	// oldPeerWindow is several times the 100 ms at which etcd redials a member.
	oldPeerWindow = 700 * time.Millisecond
	tlsHandshake  = 0x16
)

// listenForOldPeers refuses to found a cluster at an address that the members
// of another are calling, as they do after a data dir was lost. It sends nothing.
func listenForOldPeers(ctx context.Context, ip netip.Addr) error {
	l, err := proxy.Listen(netip.AddrPortFrom(ip, etcd.PeerPort), "etcd")
	if err != nil {
		return err
	}
	defer func() { _ = l.Close() }()
	window, cancel := context.WithTimeout(ctx, oldPeerWindow)
	defer cancel()
	context.AfterFunc(window, func() { _ = l.Close() })
	for {
		conn, err := l.Accept()
		if err != nil {
			return ctx.Err()
		}
		if speaksTLS(conn) {
			caller, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
			return fmt.Errorf("an etcd member at %s is calling this server, which has no data and would found a second cluster; "+
				"give --server, the URL of a server of that cluster, to rejoin it", caller)
		}
	}
}

// speaksTLS tells a peer from a health check that only connects.
func speaksTLS(conn net.Conn) bool {
	defer func() { _ = conn.Close() }()
	first := make([]byte, 1)
	_ = conn.SetDeadline(time.Now().Add(oldPeerWindow / 3))
	_, err := conn.Read(first)
	return err == nil && first[0] == tlsHandshake
}
