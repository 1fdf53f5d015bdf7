package status

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
)

// markNodes keeps EtcdIsVoter on every etcd Node, and on no other.
func (c *Controller) markNodes(ctx context.Context, members quorum.Members) error {
	nodes, err := c.Kube.Nodes.Cache().GetByIndex(voterIndex, voterIndex)
	for _, node := range nodes {
		_, _, updateErr := c.Kube.UpdateNode(ctx, node, func(n *corev1.Node) {
			if _, labelled := n.Labels[names.LabelEtcd]; labelled {
				kube.SetCondition(n, isVoter(members, n.Name))
			} else {
				kube.DropCondition(n, names.ConditionIsVoter)
			}
		})
		err = errors.Join(err, updateErr)
	}
	return err
}

func isVoter(members quorum.Members, node string) corev1.NodeCondition {
	c := corev1.NodeCondition{Type: names.ConditionIsVoter, Status: corev1.ConditionFalse}
	switch m, listed := members.OfNode(node); {
	case !listed:
		c.Reason, c.Message = names.ReasonNotAMember, "this Node has no etcd member"
	case m.Learner:
		c.Reason, c.Message = names.ReasonLearner, "member "+m.Name+" is a learner"
	case m.Health != quorum.Healthy:
		c.Reason, c.Message = names.ReasonUnhealthy, "member "+m.Name+" fails its probes"
	default:
		c.Status, c.Reason, c.Message = corev1.ConditionTrue, names.ReasonVoter, "member "+m.Name+" is a voter"
	}
	return c
}
