package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestEtcdAndTheAPIOnSeparateServers(t *testing.T) {
	t.Parallel()
	a, b, c := harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.NoEtcd).Three()
	outsideEtcd := harness.Lacks(harness.LabelEtcd, harness.AnnotationMemberName, harness.AnnotationMemberAddress, harness.Finalizer)

	harness.Step(t, "each server runs and shows its own role only", func(t *testing.T) {
		harness.WaitVoters(t, a, b)
		require.Empty(t, a.Children())
		c.WaitNode(t, a.Name, harness.HasLabel(harness.LabelEtcd, "true"), harness.Lacks(harness.LabelControlPlane))
		c.WaitNode(t, c.Name, harness.HasLabel(harness.LabelControlPlane, "true"), outsideEtcd)
		a.WaitServing(t)
	})

	harness.Step(t, "a leader without an API server removes a member", func(t *testing.T) {
		member := b.Member(t)
		c.SetRemove(t, b.Name, "true")
		c.WaitNode(t, b.Name, harness.ShowsRemoved(member))
		harness.WaitVoters(t, a)
		harness.RequireStaysOut(t, b)
		harness.Rejoin(t, c, b, member)
	})

	var first harness.Member
	harness.Step(t, "without --disable-etcd a server joins", func(t *testing.T) {
		c.Role = harness.EtcdAndAPI
		c.Restart(t)
		harness.WaitVoters(t, a, b, c)
		first = c.Member(t)
		c.WaitNode(t, c.Name, harness.HasLabel(harness.LabelEtcd, "true"), harness.Describes(c, first))
	})

	harness.Step(t, "with --disable-etcd it leaves and still serves the API", func(t *testing.T) {
		c.Role = harness.NoEtcd
		c.Restart(t)
		rest := harness.WaitVoters(t, a, b)
		c.WaitNode(t, c.Name, harness.HasLabel(harness.LabelControlPlane, "true"), outsideEtcd)
		c.WaitServing(t)
		harness.Consistently(t, "c stays out", reactionTime, a.Lists(rest))
	})

	harness.Step(t, "it comes back as a new member", func(t *testing.T) {
		c.Role = harness.EtcdAndAPI
		c.Restart(t)
		harness.WaitVoters(t, a, b, c)
		c.WaitNode(t, c.Name, harness.HasLabel(harness.LabelEtcd, "true"), harness.Describes(c, harness.RequireNewMember(t, c, first)))
	})
}
