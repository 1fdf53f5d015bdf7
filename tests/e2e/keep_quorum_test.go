package e2e

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
)

func TestRemovalThatWouldCostQuorumWaits(t *testing.T) {
	t.Parallel()
	a, b, c := startSmall(t).Three()
	members, member := harness.WaitVoters(t, a, b, c), c.Member(t)
	waiting := harness.ShowsNotRemoved(harness.ReasonWouldLoseQuorum)
	a.MakeLeader(t)

	harness.Step(t, "false cancels it", func(t *testing.T) {
		b.Pause(t)
		a.SetRemove(t, c.Name, "true")
		a.WaitNode(t, c.Name, waiting)
		harness.Eventually(t, "a Warning gives the reason",
			a.HasEvents(t, c.Name, corev1.EventTypeWarning, harness.ReasonWouldLoseQuorum, 1))

		a.SetRemove(t, c.Name, "false")
		a.WaitNode(t, c.Name, harness.Describes(c, member), harness.Lacks(harness.ConditionRemoved))
		b.Resume(t)
		harness.Consistently(t, "all three stay", harness.SettleTime, a.Lists(members))
	})

	harness.Step(t, "it survives a restart and completes once it is safe", func(t *testing.T) {
		b.Stop(t)
		a.SetRemove(t, c.Name, "true")
		a.WaitNode(t, c.Name, waiting)

		c.Restart(t)
		pending := a.NodeIs(t, c.Name, waiting, harness.HasAnnotation(harness.AnnotationRemove, "true"))
		harness.Eventually(t, "the request still waits", pending)
		harness.Consistently(t, "c keeps its member while b is down", harness.SettleTime, func(ctx context.Context) error {
			return errors.Join(a.Lists(members)(ctx), pending(ctx))
		})

		b.Start(t)
		a.WaitNode(t, c.Name, harness.ShowsRemoved(member))
		harness.WaitVoters(t, a, b)
		harness.RequireStaysOut(t, c)
	})
}

func TestAnnotatingEveryNodeLeavesOneVoter(t *testing.T) {
	t.Parallel()
	cluster := startSmall(t)
	a, b, c := cluster.Three()
	members, kube := harness.WaitVoters(t, a, b, c), a.Kube(t)
	written := harness.Put(kube)

	request := harness.Metadata{Annotations: map[string]*string{harness.AnnotationRemove: new("true")}}
	errs := make([]error, len(cluster.Servers))
	var patches sync.WaitGroup
	for i, s := range cluster.Servers {
		patches.Go(func() { errs[i] = request.Apply(t.Context(), kube, s.Name, metav1.PatchOptions{}) })
	}
	patches.Wait()
	require.NoError(t, errors.Join(errs...))

	var last *harness.Server
	harness.Eventually(t, "one voter is left", func(ctx context.Context) error {
		left, err := a.Members(ctx)
		if err != nil || len(left) != 1 {
			return errors.Join(err, harness.Expect(false, "%+v", left))
		}
		last, err = a.Leader(ctx)
		return err
	})
	kept := last.Member(t)
	require.Contains(t, members, kept)
	a.WaitNode(t, last.Name, harness.ShowsNotRemoved(harness.ReasonLastVoter), harness.HasAnnotation(harness.AnnotationRemove, "false"))
	for _, s := range cluster.Except(last) {
		member, err := members.Of(s)
		require.NoError(t, err)
		a.WaitNode(t, s.Name, harness.ShowsRemoved(member))
		harness.RequireStaysOut(t, s)
	}

	d := cluster.Add(t, harness.EtcdOnly)
	d.Start(t)
	both := harness.WaitVoters(t, last, d)
	require.Contains(t, both, kept)
	harness.Consistently(t, "the refused request stays refused", harness.SettleTime, d.Lists(both))
	a.RequireStored(t, written)
}
