package workloads

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/kube"
)

// leaseGap spaces the reads of Leases when many hosts are silent.
const leaseGap = 50 * time.Millisecond

// Values are what a Controller takes.
type Values struct {
	// Node is this server's.
	Node  string
	Kube  kubernetes.Interface
	Nodes func() []*corev1.Node
	Event func(node, reason, message string)
	// Verdict and Findings come from liveness. Changed is ready when either may have changed.
	Verdict  func() liveness.Verdict
	Findings func() map[string]liveness.Finding
	Changed  func() <-chan struct{}
}

// Controller acts on hosts that are silent. One runs in a cluster.
type Controller struct {
	Values
	// followed holds the hosts that are silent or tainted.
	followed map[string]*followed
}

type followed struct {
	// silence is when the host's last one began. Its Lease has been watched since.
	silence time.Time
	lease   Lease
	// renewal is the Lease's. The leader first read it at seenAt, and last at readAt.
	renewal        *metav1.MicroTime
	seenAt, readAt time.Time
	// done is the last plan that was carried out whole.
	done *Plan
}

// Run returns when ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.followed = map[string]*followed{}
	run.Loop{Name: "move the Pods of a silent host", Every: time.Second, Retry: 100 * time.Millisecond, Wake: c.Changed}.Run(ctx, c.step)
}

// hosts returns the Nodes that run Pods, without their Leases.
func (v Values) hosts() (hosts []Host) {
	verdict, findings := v.Verdict(), v.Findings()
	findings[v.Node] = liveness.Finding{State: hostprobe.Answering}
	for _, node := range v.Nodes() {
		if !kube.HasTaint(node, names.TaintNoAgent) || StageOf(node) != Untouched {
			hosts = append(hosts, Host{Node: node, Finding: findings[node.Name], Silent: verdict.IsSilent(node.Name)})
		}
	}
	return hosts
}

func (c *Controller) step(ctx context.Context) (err error) {
	all := c.hosts()
	unwell := slices.DeleteFunc(slices.Clone(all), func(h Host) bool { return !h.Silent && StageOf(h.Node) == Untouched })
	maps.DeleteFunc(c.followed, func(node string, _ *followed) bool {
		return !slices.ContainsFunc(unwell, func(h Host) bool { return h.Node.Name == node })
	})
	for _, h := range unwell {
		if failure := c.follow(ctx, h, all, time.Duration(len(unwell))*leaseGap); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", h.Node.Name, failure))
		}
	}
	return err
}

func (c *Controller) follow(ctx context.Context, h Host, all []Host, readEvery time.Duration) error {
	f := c.followed[h.Node.Name]
	if f == nil || h.State == hostprobe.Silent && !f.silence.Equal(h.Since) {
		f = &followed{silence: h.Since}
		c.followed[h.Node.Name] = f
	}
	if time.Since(f.readAt) >= readEvery {
		lease, err := c.Kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, h.Node.Name, metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return err
		}
		f.note(lease.Spec.RenewTime, time.Now())
	}
	h.Lease = f.lease
	plan := Decide(h, all)
	if f.done != nil && *f.done == plan && StageOf(h.Node) == plan.Stage {
		return nil
	}
	if err := c.carryOut(ctx, h.Node.Name, plan); err != nil {
		return err
	}
	if plan.Hold != "" && (f.done == nil || f.done.Hold != plan.Hold) {
		c.tell(h.Node.Name, ReasonKept, "does not answer, and its Pods are left to Kubernetes's timers: %s", plan.Hold)
	}
	f.done = &plan
	return nil
}

// note takes a read of the Lease. It compares the kubelet's times only with each other, as its clock may differ.
func (f *followed) note(renewal *metav1.MicroTime, now time.Time) {
	if first := f.readAt.IsZero(); first || !renewal.Equal(f.renewal) {
		f.renewal, f.seenAt, f.lease.Renewed = renewal, now, !first
	}
	f.readAt, f.lease.Still = now, now.Sub(f.seenAt)
}
