package leader

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
)

// publish hands an observation to the handler, for each Node that it would change.
func (c *Controller) publish(o observation) {
	c.latest.Set(&o)
	for _, node := range c.cachedNodes(o.Ledger) {
		if kube.Differs(node, func(n *corev1.Node) { o.render(n, c.summarize(n)) }) {
			c.kube.Nodes.EnqueueAfter(node.Name, 0) // Enqueue would wait out the rate limiter
		}
	}
}

func (c *Controller) onNode(ctx context.Context, name string, node *corev1.Node) error {
	o := c.latest.Get()
	if o == nil {
		return nil
	}
	if _, recorded := o.Ledger.Removals[name]; !recorded && (node == nil || !concerned(node)) {
		return nil
	}
	if node == nil || !slices.Contains(o.Nodes, c.summarize(node)) {
		c.wake.Fire()
	}
	if node == nil || time.Since(o.at) > quorum.ViewLife || !c.cluster.Local.Get().Leads() {
		return nil
	}

	// The entry goes first, while the finalizer still guarantees another try after a crash.
	if o.Outcome(c.summarize(node)).Phase == quorum.Released && slices.Contains(node.Finalizers, names.Finalizer) {
		if err := registry.Release(ctx, c.cluster, name); err != nil {
			return err
		}
	}
	var outcome quorum.Outcome
	before, after, err := c.kube.UpdateNode(ctx, node, func(n *corev1.Node) { outcome = o.render(n, c.summarize(n)) })
	if err != nil || after == nil {
		return err
	}
	if outcome.Phase == quorum.Released {
		if r := outcome.Refusal; r != nil {
			c.event(after, r.Reason, "The Node is deleted and its member stays: "+r.Message)
		}
		return nil
	}
	// Asking again for the last voter is refused again, and deserves to be told so.
	now := kube.Condition(after, names.ConditionMemberRemoved)
	if now.Reason != "" && (now.Reason != kube.Condition(before, now.Type).Reason || outcome.Phase == quorum.Refused) {
		c.event(after, quorum.Reason(now.Reason), now.Message)
	}
	return nil
}

func (c *Controller) event(node *corev1.Node, reason quorum.Reason, message string) {
	kind := corev1.EventTypeNormal
	if reason != quorum.Removed && reason != quorum.Settling && reason != quorum.Replacing {
		kind = corev1.EventTypeWarning
		logrus.Warnf("Node %s: %s", node.Name, message)
	}
	c.kube.Events.Event(node, kind, string(reason), message)
}

// render makes node show its outcome.
func (o *observation) render(node *corev1.Node, summary quorum.Node) quorum.Outcome {
	outcome := o.Outcome(summary)
	kube.SetFinalizer(node, names.Finalizer, summary.Etcd && outcome.Phase != quorum.Released)
	switch outcome.Phase {
	case quorum.Idle:
		// A refusal withdraws the request itself, so its reason has to outlast that.
		if kube.Condition(node, names.ConditionMemberRemoved).Reason != string(quorum.LastVoter) {
			kube.DropCondition(node, names.ConditionMemberRemoved)
		}
	case quorum.Underway:
		if r := o.declined.refusal(node.Name, time.Now()); r != nil {
			setRefusal(node, r)
		}
	case quorum.Waiting:
		setRefusal(node, outcome.Refusal)
	case quorum.Refused:
		setRefusal(node, outcome.Refusal)
		node.Annotations[names.AnnotationRemove] = "false"
	case quorum.Gone:
		current, _ := o.Members.OfNode(node.Name)
		setRemoved(node, outcome.Removal.Name, current.Name, o.Ledger.IsRetired(node.Name))
	case quorum.Rejoined:
		if summary.Remove != "" {
			node.Annotations[names.AnnotationRemove] = "false"
		}
		delete(node.Annotations, names.AnnotationRemovedName)
		delete(node.Annotations, names.AnnotationRemovedNameOriginal)
		kube.DropCondition(node, names.ConditionMemberRemoved)
	case quorum.Released:
	}
	return outcome
}

func setRefusal(node *corev1.Node, r *quorum.Refusal) {
	kube.SetCondition(node, corev1.NodeCondition{
		Type: names.ConditionMemberRemoved, Status: corev1.ConditionFalse, Reason: string(r.Reason), Message: r.Message,
	})
}

// setRemoved shows a removal. current is the Node's next member, if it has one already.
func setRemoved(node *corev1.Node, removed, current string, retired bool) {
	remedy := "restart quorate on this host to rejoin"
	if retired {
		remedy = "its server is retired until `quorate member allow " + node.Name + "`"
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, names.AnnotationRemovedName, removed)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, names.AnnotationRemovedNameOriginal, removed)
	if current == "" || node.Annotations[names.AnnotationMemberName] != current {
		delete(node.Annotations, names.AnnotationMemberName)
		delete(node.Annotations, names.AnnotationMemberAddress)
	}
	kube.SetCondition(node, corev1.NodeCondition{
		Type: names.ConditionMemberRemoved, Status: corev1.ConditionTrue, Reason: string(quorum.Removed),
		Message: fmt.Sprintf("member %s was removed from etcd; %s", removed, remedy),
	})
}
