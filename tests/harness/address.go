package harness

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
)

// claim reserves an address until the test ends. An abstract socket has the same
// scope as a loopback address, and the kernel frees it if the test crashes.
func claim(t testing.TB, addr netip.Addr) error {
	lock, err := net.Listen("unix", "@quorate-test-"+addr.String())
	if err == nil {
		t.Cleanup(func() { _ = lock.Close() })
	}
	return err
}

// claimSubnet reserves a random 127.X.Y.0/24 and returns its address.
func claimSubnet(t testing.TB) (subnet netip.Addr) {
	t.Helper()
	Eventually(t, "a loopback subnet is free", func(context.Context) error {
		// People pick low numbers by hand, so keep clear of those.
		subnet = netip.AddrFrom4([4]byte{127, byte(128 + rand.IntN(127)), byte(rand.IntN(256)), 0})
		return claim(t, subnet)
	})
	return subnet
}

// ClaimIPv6 reserves ::1, the only IPv6 loopback address. Call it before [New],
// so that the claim outlives the cluster. It skips the test on a host without IPv6.
func ClaimIPv6(t testing.TB) netip.Addr {
	t.Helper()
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skipf("this host has no IPv6 loopback address: %v", err)
	}
	_ = probe.Close()
	Eventually(t, "no other test uses ::1", func(context.Context) error { return claim(t, netip.IPv6Loopback()) })
	return netip.IPv6Loopback()
}
