package e2e

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/tests/harness"
)

func TestAnyServerIsRemovedByAnnotationAndRejoinsOnRestart(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.Full, harness.Full, harness.Full)
	a, b, c := cluster.Three()

	// remove does what the README says, with kubectl on the host of via.
	remove := func(t *testing.T, via, s *harness.Server, member harness.Member) {
		via.Quorate(t, "kubectl", "annotate", "--overwrite", "node", s.Name, harness.AnnotationRemove+"=true")
		via.Quorate(t, "kubectl", "wait", "node/"+s.Name, "--for=condition="+harness.ConditionRemoved, "--timeout=60s")
		require.NoError(t, via.NodeIs(t, s.Name, harness.ShowsRemoved(member))(t.Context()))
		rest := harness.WaitVoters(t, cluster.Except(s)...)
		requireEtcdctlLists(t, via, rest)
		if s.Running() {
			harness.RequireStaysOut(t, s)
			s.WaitServing(t)
			requireEtcdctlLists(t, s, rest)
		}
	}

	harness.Step(t, "three servers are three voters and three Nodes", func(t *testing.T) {
		members := harness.WaitVoters(t, a, b, c)
		for _, s := range cluster.Servers {
			requireEtcdctlLists(t, s, members)
			s.WaitNode(t, s.Name, harness.IsReady, takesNoPods, harness.Lacks("node-role.kubernetes.io/master"),
				harness.HasLabel(harness.LabelEtcd, "true"), harness.HasLabel(harness.LabelControlPlane, "true"))
		}
	})

	harness.Step(t, "the first server founds no second cluster", func(t *testing.T) {
		c.MakeLeader(t)
		member, before := a.Member(t), harness.Put(a.Kube(t))
		require.NoError(t, before.Err)
		remove(t, b, a, member)
		harness.Eventually(t, "an Event reports the removal",
			b.HasEvents(t, a.Name, corev1.EventTypeNormal, harness.ReasonRemoved, 1))
		meanwhile := harness.Put(b.Kube(t))
		require.NoError(t, meanwhile.Err)

		harness.Rejoin(t, b, a, member) // with --cluster-init and no --server, as at first
		harness.WaitVoters(t, a, b, c)
		statusA, err := a.EtcdStatus(t.Context())
		require.NoError(t, err)
		statusB, err := b.EtcdStatus(t.Context())
		require.NoError(t, err)
		require.Equal(t, statusB.Header.ClusterId, statusA.Header.ClusterId)
		require.Equal(t, a.Member(t).ID, statusA.Header.MemberId, "its own member must answer again")
		a.RequireStored(t, before, meanwhile)
	})

	harness.Step(t, "the leader", func(t *testing.T) {
		b.MakeLeader(t)
		member := b.Member(t)
		remove(t, a, b, member)
		harness.Rejoin(t, a, b, member)
	})

	harness.Step(t, "the server that kubectl talks to", func(t *testing.T) {
		a.MakeLeader(t)
		member := c.Member(t)
		remove(t, c, c, member)
		harness.Rejoin(t, c, c, member)
	})

	harness.Step(t, "a server that is switched off needs one start", func(t *testing.T) {
		member := b.Member(t)
		b.Stop(t)
		remove(t, a, b, member)
		harness.Rejoin(t, a, b, member)
		requireEtcdctlLists(t, b, harness.WaitVoters(t, a, b, c))
	})
}

// requireEtcdctlLists asserts that a stock etcdctl and quorate's own show these members through s.
func requireEtcdctlLists(t *testing.T, s *harness.Server, want harness.Members) {
	t.Helper()
	listed := func(table string) error {
		ok := len(harness.Grep(table, "started")) == len(want)
		for _, m := range want {
			ok = ok && strings.Contains(table, m.Name)
		}
		return harness.Expect(ok, "not %+v but\n%s", want, table)
	}
	// The old etcdctl reads the member's own copy of the list, which may lag a moment.
	harness.Eventually(t, "a stock etcdctl lists the members through "+s.Name, func(ctx context.Context) error {
		table, err := s.Etcdctl(ctx, "member", "list", "-w", "table")
		if err != nil {
			return err
		}
		return listed(table)
	})
	require.NoError(t, listed(s.Quorate(t, "etcdctl", "member", "list", "-w", "table")))
}

func takesNoPods(n *corev1.Node) error {
	tainted := slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == harness.TaintNoAgent })
	return errors.Join(
		harness.Expect(n.Spec.Unschedulable, "it is not cordoned"),
		harness.Expect(tainted, "its taints are %v", n.Spec.Taints),
	)
}
