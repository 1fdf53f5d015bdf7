package lab

import (
	"context"
	"encoding/hex"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/tests/harness"
)

// On runs a shell script in a host's network namespace.
func (n *Network) On(t *testing.T, s *harness.Server, script string, args ...string) {
	t.Helper()
	Run(t, `pid=$1; shift; nsenter -t "$pid" -n sh -ec "$@"`, append([]string{n.hosts[s].pid(), script, "sh"}, args...)...)
}

// AddSubnet gives the test and the hosts so far an address in one more subnet, and returns a free one.
func (n *Network) AddSubnet(t *testing.T, subnet netip.Prefix) netip.Addr {
	t.Helper()
	ip := subnet.Addr()
	next := func() string {
		ip = ip.Next()
		return netip.PrefixFrom(ip, subnet.Bits()).String()
	}
	Run(t, `ip addr add "$1" dev "$2"`, next(), n.bridge)
	for _, s := range n.Servers {
		n.On(t, s, `ip addr add "$1" dev eth0`, next())
	}
	return ip.Next()
}

// Has reports whether a host's kernel has an address.
func (n *Network) Has(s *harness.Server, ip netip.Addr) bool {
	file, entry := "fib_trie", "|-- "+ip.String()+"\n"
	if ip.Is6() {
		file, entry = "if_inet6", hex.EncodeToString(ip.AsSlice())
	}
	data, _ := os.ReadFile("/proc/" + n.hosts[s].pid() + "/net/" + file)
	return strings.Contains(string(data), entry)
}

func (n *Network) holders(ip netip.Addr) []*harness.Server {
	return slices.DeleteFunc(slices.Clone(n.Servers), func(s *harness.Server) bool { return !n.Has(s, ip) })
}

// WaitHolder waits until one host has an address, other than those named, and its server answers there.
func (n *Network) WaitHolder(t *testing.T, ip netip.Addr, not ...*harness.Server) (holder *harness.Server) {
	t.Helper()
	harness.Eventually(t, "a server holds "+ip.String(), func(ctx context.Context) error {
		holders := n.holders(ip)
		if len(holders) != 1 || slices.Contains(not, holders[0]) {
			return harness.Expect(false, "%d hosts have it, or the former holder does", len(holders))
		}
		holder = holders[0]
		return Accepts(ctx, netip.AddrPortFrom(ip, harness.ServerPort), time.Second)
	})
	return holder
}

// ForbidTwoHolders fails the test if two hosts ever have an address at once. It looks every few milliseconds.
func (n *Network) ForbidTwoHolders(t *testing.T, ip netip.Addr) {
	harness.Repeat(t, 5*time.Millisecond, func(context.Context) error {
		// The hosts are read one after another, so the first must still have it after the second was read.
		if holders := n.holders(ip); len(holders) > 1 && n.Has(holders[0], ip) {
			t.Errorf("%s and %s both have %s", holders[0].Name, holders[1].Name, ip)
		}
		return nil
	})
}

// Accepts returns nil if a new connection from the test to an address succeeds within a time.
func Accepts(ctx context.Context, address netip.AddrPort, within time.Duration) error {
	conn, err := (&net.Dialer{Timeout: within}).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	return conn.Close()
}
