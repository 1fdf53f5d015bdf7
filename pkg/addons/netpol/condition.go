package netpol

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

// Condition is the Node condition that says whether the node enforces the policies. It is absent while there are none,
// unless the node could not enforce one.
const Condition corev1.NodeConditionType = "NetworkPolicyEnforced"

// reportInterval is how soon the condition is back on a Node that was made again.
const reportInterval = time.Minute

// outcome is how the last attempt went.
type outcome struct {
	known, policies bool
	failure         string
}

func (o outcome) mark(node *corev1.Node) {
	switch {
	case o.failure != "":
		kube.SetCondition(node, corev1.NodeCondition{Type: Condition, Status: corev1.ConditionFalse, Reason: "Failed", Message: o.failure})
	case !o.policies:
		kube.DropCondition(node, Condition)
	default:
		kube.SetCondition(node, corev1.NodeCondition{Type: Condition, Status: corev1.ConditionTrue, Reason: "RulesWritten", Message: "the rules are in nftables"})
	}
}

// report keeps the condition current, apart from the loop that writes the table, which must not wait for the API.
func (e *Enforcer) report(ctx context.Context) {
	for {
		o, changed := e.outcome.Watch()
		pause := reportInterval
		if o.known && e.markNode(ctx, o) != nil { // the kubelet reports an API that is away
			pause = 2 * time.Second
		} else if !o.policies && o.failure == "" {
			pause = 24 * time.Hour
		}
		if !watched.Pause(ctx, pause, changed) {
			return
		}
	}
}

func (e *Enforcer) markNode(ctx context.Context, o outcome) error {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	nodes := e.Client.CoreV1().Nodes()
	node, err := nodes.Get(ctx, e.Node, metav1.GetOptions{})
	if err == nil && kube.Differs(node, o.mark) {
		o.mark(node)
		_, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
	}
	return err
}
