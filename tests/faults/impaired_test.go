package faults

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func startWithDisks(t *testing.T, roles ...harness.Role) *lab.Network {
	n := lab.NewNetwork(t, false)
	n.AddWithDisks(t, diskSize, roles...)
	for _, s := range n.Servers {
		s.Start(t)
	}
	return n
}

func TestAnImpairedMemberIsRoutedRound(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		begin         func(*testing.T, *lab.Network, *harness.Server) (mend func())
		named, reason string
	}{
		"slow disk": {func(t *testing.T, n *lab.Network, s *harness.Server) func() { return n.LimitDisk(t, s, lab.SlowDisk) }, "is slow: an fsync takes", "SlowDisk"},
		"hung disk": {func(t *testing.T, n *lab.Network, s *harness.Server) func() { return n.LimitDisk(t, s, lab.Hang) }, "hangs: a write that began", "HungDisk"},
		"lossy link": {func(t *testing.T, n *lab.Network, s *harness.Server) func() {
			return n.Impair(t, s, lab.Impairment{Loss: 0.2})
		}, "loses packets", "LossyLink"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := startWithDisks(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
			a, _, c := n.Three()
			a.WaitServing(t)
			members := harness.WaitVoters(t, n.Servers...)
			c.MakeLeader(t)
			writer := a.StartWriter(t, 20)
			metric := `quorate_server_member_impaired{node="c",reason="` + fault.reason + `"} `
			isImpaired, isWell := c.HasMetric(t, metric+"1"), c.HasMetric(t, metric+"0")
			mend := fault.begin(t, n, c)

			harness.Eventually(t, "status names the cause", a.Exits(1, []string{"status"}, "On server c", fault.named))
			harness.Eventually(t, "so does the metric", isImpaired)
			harness.Eventually(t, "leadership has moved", func(ctx context.Context) error {
				leader, err := a.Leader(ctx)
				return harness.Expect(err == nil && leader != c, "c leads, or %v", err)
			})
			if name != "lossy link" {
				harness.Eventually(t, "its own server uses another member", func(ctx context.Context) error {
					reply, err := c.ThroughProxy(ctx)
					return harness.Expect(err == nil && reply != members[2].ID, "member %x answers, or %v", reply, err)
				})
			}
			writer.WaitMore(t, 20)

			mend()
			harness.Eventually(t, "all is well", a.Exits(0, []string{"status"}))
			harness.Eventually(t, "the metric is back", isWell)
			a.RequireStored(t, writer.Stop()...)
			require.NoError(t, a.Lists(members)(t.Context()), "no member was removed")
		})
	}
}

func TestTheLeaderIsRemovedAcrossRegions(t *testing.T) {
	t.Parallel()
	n := startWithDisks(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := n.Three()
	a.WaitNode(t, c.Name, harness.Describes(c, c.Member(t)))
	for _, s := range n.Servers {
		n.Impair(t, s, lab.Impairment{Delay: 50 * time.Millisecond})
	}
	c.MakeLeader(t)
	old, writer := c.Member(t), a.StartWriter(t, 20)
	writer.WaitMore(t, 150) // the servers measure the distance meanwhile
	a.SetRemove(t, c.Name, "true")
	a.WaitNode(t, c.Name, harness.ShowsRemoved(old))
	c.Restart(t)
	harness.WaitVoters(t, a, b, c)
	writes := writer.Stop()
	require.Empty(t, writes.Failed())
	a.RequireStored(t, writes...)
	require.NotContains(t, a.Log()+b.Log(), "lossy link", "distance is no fault")
}
