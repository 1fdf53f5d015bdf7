package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quorate.dev/quorate/tests/harness"
)

func startEtcdOnly(t *testing.T) *harness.Cluster {
	t.Helper()
	return harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
}

func TestRetiredServerStaysOutUntilAllowed(t *testing.T) {
	t.Parallel()
	a, b, c := startEtcdOnly(t).Three()
	c.MakeLeader(t)
	members, old := harness.WaitVoters(t, a, b, c), c.Member(t)

	plan := a.Quorate(t, "member", "remove", c.Name, "--retire", "--dry-run")
	require.Regexp(t, "Would hand leadership over to [ab]-.*\nWould remove "+old.Name+".*\nFault tolerance: 1 failure before, 0 failures after", plan)
	require.NoError(t, a.Exits(1, []string{"member", "remove", "a", "b", "c"}, "last voter", "nothing was removed")(t.Context()))
	require.NoError(t, a.Lists(members)(t.Context()))

	require.Regexp(t, "(?s)Done: hand leadership over.*Done: remove "+old.Name, a.Quorate(t, "member", "remove", "--retire", c.Name))
	members = harness.WaitVoters(t, a, b)
	require.Contains(t, c.WaitLog(t, harness.LogRemoved)[0], "quorate member allow c")

	c.Restart(t)
	require.Contains(t, c.Notified("STATUS"), "retired")
	harness.Consistently(t, "c stays out", reactionTime, c.Lists(members))
	require.Contains(t, a.Quorate(t, "status"), "Retired: c")

	troubleshoot(t, "A new server does not get in", b, c.Name)
	harness.WaitVoters(t, a, b, c)
	c.WaitReady(t)
	harness.RequireNewMember(t, c, old)
}

func TestMemberWithoutANodeIsShownAndRemoved(t *testing.T) {
	t.Parallel()
	a, b, c := startSmall(t).Three()
	ofB, ofC := b.Member(t), c.Member(t)
	c.Kill(t)
	// Without the label, the controller does not put the finalizer back.
	nodes := a.Kube(t).CoreV1().Nodes()
	a.PatchNode(t, c.Name, harness.Metadata{Labels: map[string]*string{harness.LabelEtcd: nil}})
	_, err := nodes.Patch(t.Context(), c.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	a.DeleteNode(t, c.Name)

	a.SetRemove(t, b.Name, "true")
	a.WaitNode(t, b.Name, harness.ShowsNotRemoved(harness.ReasonWouldLoseQuorum))
	require.Contains(t, troubleshoot(t, "A removal waits", a, b.Name), "bring back or remove "+ofC.Name)
	require.NoError(t, a.Exits(1, status, ofC.Name+" does not answer, and has no Node")(t.Context()))
	require.NoError(t, a.Exits(1, []string{"member", "remove", b.Name, "--dry-run"}, "would be refused", ofC.Name)(t.Context()))
	harness.Eventually(t, "EtcdCluster shows it", publishes(t, a, func(s clusterStatus) bool {
		m := s.member(ofC.Name)
		return m.Name != "" && m.Node == ""
	}))

	troubleshoot(t, "A host is gone for good", a, c.Name)
	a.WaitNode(t, b.Name, harness.ShowsRemoved(ofB))
	harness.WaitVoters(t, a)
}
