package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
)

func TestEditingNodesByHand(t *testing.T) {
	t.Parallel()
	a, b, c := startSmall(t).Three()
	members := harness.WaitVoters(t, a, b, c)

	harness.Step(t, "labels and annotations are repaired", func(t *testing.T) {
		a.PatchNode(t, a.Name, harness.Metadata{
			Labels:      map[string]*string{harness.LabelEtcd: nil, harness.LabelControlPlane: nil},
			Annotations: map[string]*string{harness.AnnotationMemberName: nil, harness.AnnotationMemberAddress: new(b.IP.String())},
		})
		a.WaitNode(t, a.Name, harness.Describes(a, a.Member(t)),
			harness.HasLabel(harness.LabelEtcd, "true"), harness.HasLabel(harness.LabelControlPlane, "true"))
	})

	const worker = "worker"
	harness.Step(t, "a request that makes no sense gets one Warning", func(t *testing.T) {
		_, err := a.Kube(t).CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: worker}}, metav1.CreateOptions{})
		require.NoError(t, err)
		checks := []harness.Check{a.Lists(members)}
		for _, r := range []struct{ node, value, reason string }{
			{b.Name, "yes", harness.ReasonInvalidValue},
			{c.Name, "1", harness.ReasonInvalidValue},
			{worker, "true", harness.ReasonNotAnEtcdNode},
		} {
			a.SetRemove(t, r.node, r.value)
			a.WaitNode(t, r.node, harness.ShowsNotRemoved(r.reason))
			warnedOnce := a.HasEvents(t, r.node, corev1.EventTypeWarning, r.reason, 1)
			harness.Eventually(t, "a Warning gives the reason", warnedOnce)
			// Any change has the Node reconciled again, which must not warn again.
			a.PatchNode(t, r.node, harness.Metadata{Labels: map[string]*string{"touched": new("true")}})
			checks = append(checks, warnedOnce)
		}
		harness.Consistently(t, "nothing more happens", harness.SettleTime, func(ctx context.Context) (err error) {
			for _, check := range checks {
				err = errors.Join(err, check(ctx))
			}
			return err
		})
	})

	harness.Step(t, "only etcd Nodes get the finalizer", func(t *testing.T) {
		require.NoError(t, a.NodeIs(t, b.Name, harness.HasFinalizer)(t.Context()))
		require.NoError(t, a.NodeIs(t, worker, harness.Lacks(harness.Finalizer))(t.Context()))
		a.DeleteNode(t, worker)
	})

	harness.Step(t, "TRUE and a role label with another value count", func(t *testing.T) {
		member := b.Member(t)
		a.PatchNode(t, b.Name, harness.Metadata{Labels: map[string]*string{harness.LabelEtcd: new("false")}})
		a.SetRemove(t, b.Name, "TRUE")
		a.WaitNode(t, b.Name, harness.ShowsRemoved(member))
		harness.WaitVoters(t, a, c)
		harness.Rejoin(t, a, b, member)
		require.NoError(t, a.NodeIs(t, b.Name, harness.HasLabel(harness.LabelEtcd, "false"))(t.Context()))
	})

	harness.Step(t, "forged annotations cannot aim at another member", func(t *testing.T) {
		victim, own := a.Member(t), c.Member(t)
		a.PatchNode(t, c.Name, harness.Metadata{Annotations: map[string]*string{
			harness.AnnotationMemberName:    new(victim.Name),
			harness.AnnotationMemberAddress: new(a.IP.String()),
			harness.AnnotationRemove:        new("true"),
		}})
		a.WaitNode(t, c.Name, harness.ShowsRemoved(own))
		require.Contains(t, harness.WaitVoters(t, a, b), victim)
	})
}
