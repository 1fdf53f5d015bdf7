package faults

import (
	"context"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func TestOneAddressForTheAPI(t *testing.T) {
	n := lab.NewNetwork(t, false)
	a, b, c := n.Add(t, harness.EtcdAndAPI), n.Add(t, harness.EtcdAndAPI), n.Add(t, harness.EtcdOnly)
	v4, v6 := n.NextIP(), n.AddSubnet(t, netip.MustParsePrefix("fd00:1ab:100::/64"))
	stranger := n.Add(t, harness.Agent)
	other := map[*harness.Server]*harness.Server{a: b, b: a}
	// movesFrom waits until both addresses are on the only other server that has an API.
	movesFrom := func(t *testing.T, s *harness.Server) *harness.Server {
		t.Helper()
		for _, ip := range []netip.Addr{v4, v6} {
			require.Equal(t, other[s].Name, n.WaitHolder(t, ip, s).Name)
		}
		return other[s]
	}

	harness.Step(t, "an address that cannot work is refused", func(t *testing.T) {
		for address, pattern := range map[string]string{
			"198.51.100.1": "on no link of this host.*--api-vip-interface", b.IP.String(): "already answers on eth0, from ..:..",
			v6.Prev().String(): "already answers on eth0", a.IP.String(): "own address",
			netip.PrefixFrom(a.IP, 24).Masked().Addr().String(): "first or last address",
		} {
			a.Flags = []string{"--api-vip", address}
			harness.RequireRefused(t, a, pattern)
		}
	})
	n.ForbidTwoHolders(t, v4)
	n.ForbidTwoHolders(t, v6)
	holder := a
	harness.Step(t, "servers join through it, and kubectl trusts it", func(t *testing.T) {
		for _, s := range []*harness.Server{a, b, c} {
			if s.Flags = []string{"--api-vip", v4.String() + "," + v6.String()}; s != a {
				s.Join, s.Flags = "https://"+v4.String(), append(s.Flags, "--api-vip-interface", "eth0")
			}
			s.Start(t)
			movesFrom(t, b)
		}
		for _, ip := range []netip.Addr{v4, v6} {
			require.Contains(t, b.Quorate(t, "kubectl", "--server", "https://"+netip.AddrPortFrom(ip, 6443).String(), "get", "namespaces"), "default")
		}
		harness.Eventually(t, "status names the holder", c.Exits(0, []string{"status"}, "API address "+v4.String()+", held by a"))
		harness.Eventually(t, "so does EtcdCluster", b.EtcdClusterShows(t, "{.status.apiVIPs[*].node}", "^a a$"))
	})
	harness.Step(t, "it is never taken for the node IP", func(t *testing.T) {
		// IPv6 lists the newest address first, and only that family has a default route here.
		n.On(t, holder, `ip -6 route add default via fd00:1ab:100::1`)
		r, err := holder.Try(t.Context(), "server", "--data-dir", filepath.Join(n.Dir, "unused"), "--cluster-cidr", "10.42.0.0/16")
		require.NoError(t, err)
		require.Contains(t, r.Stderr, "the node IP fd00:1ab:100::2 ")
	})
	harness.Step(t, "it is still served once the holder's member is removed", func(t *testing.T) {
		member := holder.Member(t)
		b.SetRemove(t, holder.Name, "true")
		b.WaitNode(t, holder.Name, harness.ShowsRemoved(member))
		removed := holder
		require.NotSame(t, c, n.WaitHolder(t, v4))
		b.Quorate(t, "kubectl", "--server", "https://"+netip.AddrPortFrom(v4, 6443).String(), "create", "configmap", "after-removal")
		removed.Restart(t)
		harness.WaitVoters(t, a, b, c)
		holder = movesFrom(t, removed)
	})
	harness.Step(t, "it moves before a stop", func(t *testing.T) {
		stopped := holder
		stopped.Stop(t)
		_, stopping, _ := strings.Cut(stopped.Log(), "Stopping")
		require.Contains(t, stopping, "no longer holds the API address")
		holder = movesFrom(t, stopped)
		stopped.Start(t)
	})
	harness.Step(t, "it leaves a holder that is killed, frozen or cut off", func(t *testing.T) {
		for _, fault := range []func(*harness.Server) (mend func()){
			func(s *harness.Server) func() { s.Kill(t); return func() { s.Launch(t) } },
			func(s *harness.Server) func() { s.Pause(t); return func() { s.Resume(t) } },
			func(s *harness.Server) func() { return n.CutOff(t, s) },
		} {
			failed := holder
			mend := fault(failed)
			holder = movesFrom(t, failed)
			mend()
			failed.WaitReady(t)
			harness.WaitVoters(t, a, b, c)
		}
	})
	harness.Step(t, "and one whose API hangs", func(t *testing.T) {
		failed, api := holder, holder.WaitChild(t, "kube-apiserver")
		lab.Run(t, `kill -STOP "$1"`, strconv.Itoa(api.PID))
		holder = movesFrom(t, failed)
		require.NoError(t, api.Kill())
		failed.WaitReady(t)
	})
	harness.Step(t, "it comes back after a restart of the link", func(t *testing.T) {
		other[holder].Stop(t)
		n.On(t, holder, `own=$(ip -o -6 addr show dev eth0 scope global permanent | awk '{print $4}')
			ip link set eth0 down; ip addr del "$1/32" dev eth0; ip link set eth0 up; ip addr add "$own" dev eth0`, v4.String())
		movesFrom(t, other[holder])
	})
	harness.Step(t, "nobody holds it without a quorum", func(t *testing.T) {
		c.Pause(t)
		harness.Eventually(t, "it is gone", func(context.Context) error {
			return harness.Expect(!n.Has(holder, v4) && !n.Has(holder, v6), "%s has it", holder.Name)
		})
		harness.Eventually(t, "status says so", holder.Exits(2, []string{"status"}, "held by no server"))
		n.On(t, stranger, `ip addr add "$1/24" dev eth0`, v4.String())
		c.Resume(t)
		harness.Eventually(t, "it is not taken back from another host", holder.Exits(1, []string{"status"}, v4.String()+" already answers"))
		n.On(t, stranger, `ip addr del "$1/24" dev eth0`, v4.String())
		movesFrom(t, other[holder])
	})
	harness.Step(t, "a host that has taken it meanwhile is named, and keeps no server from starting", func(t *testing.T) {
		holder.Stop(t)
		other[holder].Flags = nil
		other[holder].Launch(t) // for the quorum
		n.On(t, stranger, `ip addr add "$1/24" dev eth0`, v4.String())
		holder.Start(t)
		harness.Eventually(t, "status says so", holder.Exits(1, []string{"status"}, v4.String()+" already answers"))
		n.On(t, stranger, `ip addr del "$1/24" dev eth0`, v4.String())
		require.Equal(t, holder.Name, n.WaitHolder(t, v4).Name)
	})
}
