package metadata

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/kube/node/externalip"
)

// These are the kubelet's.
const (
	heartbeatInterval = 10 * time.Second
	leaseSeconds      = 40
)

var noAgentTaint = corev1.Taint{Key: names.TaintNoAgent, Effect: corev1.TaintEffectNoSchedule}

// StandIn does for a server without a kubelet what a kubelet would: it
// registers the Node once, and renews its Lease until ctx ends.
func (c *Controller) StandIn(ctx context.Context) {
	c.AwaitRegistration(ctx)
	run.Loop{Name: "renew the Lease of Node " + c.cfg.Name, Every: heartbeatInterval}.Run(ctx, c.heartbeat)
}

// AwaitRegistration returns once the Node exists or a kubelet may make it, or ctx has ended.
func (c *Controller) AwaitRegistration(ctx context.Context) {
	loop := run.Loop{Name: "register Node " + c.cfg.Name + " yet", Every: 500 * time.Millisecond, Wake: c.member.State.Changed}
	loop.Run(ctx, func(ctx context.Context) error {
		if _, err := c.owns.Await(ctx, func(owns bool) bool { return owns }); err != nil {
			return err
		}
		done, err := c.register(ctx)
		if done {
			return run.ErrDone
		}
		return err
	})
}

func (c *Controller) register(ctx context.Context) (done bool, err error) {
	nodes, admitPods := c.kube.CoreV1().Nodes(), uncordon
	if c.cfg.Disable.Agent {
		admitPods = cordon
	}
	node, err := nodes.Get(ctx, c.cfg.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		// If deleting the Node has just cost this server its member, the Node stays gone.
		if belongs := c.member.Belongs(ctx); !belongs || !c.cfg.Disable.Agent {
			return belongs, nil
		}
		_, err = nodes.Create(ctx, c.newNode(), metav1.CreateOptions{})
	case err != nil, node.DeletionTimestamp != nil:
		return false, err
	case kube.Differs(node, admitPods):
		admitPods(node)
		_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
	}
	return err == nil, err
}

func (c *Controller) newNode() *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.cfg.Name, Labels: map[string]string{
		corev1.LabelHostname: c.cfg.Name, corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH,
	}}}
	if len(c.cfg.Name) > 63 { // too long for a label's value
		delete(node.Labels, corev1.LabelHostname)
	}
	maps.Copy(node.Labels, c.cfg.Labels)
	for _, t := range c.cfg.Taints {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	cordon(node)
	c.render(node)
	return node
}

// cordon keeps Pods off. The taint is for DaemonSets, which ignore a cordon.
func cordon(node *corev1.Node) {
	node.Spec.Unschedulable = true
	if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&noAgentTaint) }) {
		node.Spec.Taints = append(node.Spec.Taints, noAgentTaint)
	}
}

// uncordon undoes cordon, for a server that now runs Pods. An operator's own cordon stays.
func uncordon(node *corev1.Node) {
	if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&noAgentTaint) }); i >= 0 {
		node.Spec.Taints, node.Spec.Unschedulable = slices.Delete(node.Spec.Taints, i, i+1), false
	}
}

func (c *Controller) renderStatus(node *corev1.Node) {
	const reason, message = "ServerRunning", "the quorate server is up; it runs no Pods"
	kube.SetCondition(node, corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: reason, Message: message})
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		kube.SetCondition(node, corev1.NodeCondition{Type: pressure, Status: corev1.ConditionFalse, Reason: reason, Message: message})
	}
	node.Status.Addresses = externalip.Addresses(c.cfg.Name, c.cfg.IPs, c.cfg.ExternalIPs)
	info := &node.Status.NodeInfo
	info.KubeletVersion, info.OperatingSystem, info.Architecture = version.Kubernetes(), runtime.GOOS, runtime.GOARCH
}

func (c *Controller) heartbeat(ctx context.Context) error {
	node, err := c.kube.Nodes.Cache().Get(c.cfg.Name)
	if apierrors.IsNotFound(err) || !c.owns.Get() { // deleted, or not in the cache yet
		return nil
	} else if err != nil {
		return err
	}
	return c.kube.RenewLease(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: node.Name, Namespace: corev1.NamespaceNodeLease,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &node.Name, LeaseDurationSeconds: new(int32(leaseSeconds))},
	})
}
