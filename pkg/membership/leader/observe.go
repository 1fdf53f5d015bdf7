package leader

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
)

// concernedIndex finds the few Nodes that matter here among thousands.
const concernedIndex = "etcd-member"

func concerned(node *corev1.Node) bool {
	_, labelled := node.Labels[names.LabelEtcd]
	_, annotated := node.Annotations[names.AnnotationRemove]
	_, reported := node.Annotations[names.AnnotationRemovedName]
	return labelled || annotated || reported || slices.Contains(node.Finalizers, names.Finalizer) ||
		kube.Condition(node, names.ConditionMemberRemoved).Type != ""
}

// An observation is a view, with what is needed to act on it. Once published it does not change.
type observation struct {
	quorum.View
	ledgerRevision int64
	at             time.Time
	declined       declined
}

func (c *Controller) observe(ctx context.Context, local *etcd.Member, requests []quorum.Request) (observation, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	c.Observations.Inc()
	o := observation{at: time.Now(), declined: c.declined}
	// The ledger first: the list must be no older than the step that it settles.
	ledger, err := cluster.LedgerRecord.Get(ctx, c.cluster.Etcd)
	if err != nil {
		return o, err
	}
	members, err := local.Members(ctx)
	if err != nil {
		return o, err
	}
	members, _ = c.cluster.Pool.Probe(ctx, members, local.Settled())
	found := quorum.Findings{SteadyAfter: c.repair.SteadyAfter}
	for i, m := range members {
		if c.repair.NotReady(m.Name) {
			found.Lapsed = append(found.Lapsed, m.ID)
		}
		members[i].Unreachable = m.Learner && m.Health != quorum.Silent && !c.reaches(ctx, local, m)
	}
	found.Comparing, found.Servers = c.Contents.Reading() != 0, len(c.cluster.Known().Current())
	o.View = quorum.View{Cluster: local.ClusterID(), Leader: local.ID(), Members: members, Requests: requests, Ledger: ledger.Value}
	o.ledgerRevision, o.Declared, o.Compared = ledger.Revision, c.declared.Get(), c.Contents.Latest()
	withoutSafeguards(&o.View)
	c.remember(func(m *quorum.Memory, now time.Time) {
		found.Now = now
		m.Complete(&o.View, found)
	})

	o.NodesKnown = c.kube.Nodes.Informer().HasSynced()
	for _, node := range c.cachedNodes(o.Ledger) {
		o.Nodes = append(o.Nodes, c.summarize(node))
	}
	if len(o.Standbys) == 0 {
		return o, nil
	}
	// After the Nodes: an entry goes before its Node does, so one of the two shows a deletion.
	records, err := registry.ReadServers(ctx, c.cluster.Etcd)
	if err == nil {
		o.MarkUnregistered(records.Released)
	}
	return o, err
}

// reaches dials a learner's peer port, unless that has worked before.
func (c *Controller) reaches(ctx context.Context, local *etcd.Member, learner quorum.Member) bool {
	if c.dialled != learner.ID && local.Reaches(ctx, learner.PeerURL) {
		c.dialled = learner.ID
	}
	return c.dialled == learner.ID
}

// withoutSafeguards does nothing in a release. With it the fault tests show that their checks can fail.
func withoutSafeguards(v *quorum.View) {
	if failpoint.Off("quorum-rule") {
		for i := range v.Members {
			v.Members[i].Health = quorum.Healthy
		}
	}
	if failpoint.Off("step-record") {
		v.Ledger.InFlight = nil
		for _, m := range v.Members {
			delete(v.Ledger.Removals, m.Node())
		}
	}
}

// cachedNodes returns, by name, the Nodes that a decision may rest on.
func (c *Controller) cachedNodes(ledger quorum.Ledger) []*corev1.Node {
	nodes, _ := c.kube.Nodes.Cache().GetByIndex(concernedIndex, concernedIndex) // fails only for an unknown index
	for name := range ledger.Removals {
		if node, err := c.kube.Nodes.Cache().Get(name); err == nil && !concerned(node) {
			nodes = append(nodes, node)
		}
	}
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

func (c *Controller) summarize(node *corev1.Node) quorum.Node {
	server, _ := c.cluster.Seen.Get().Server(node.Name)
	return summarize(node, server.Member)
}

func summarize(node *corev1.Node, lastMember string) quorum.Node {
	_, labelled := node.Labels[names.LabelEtcd]
	return quorum.Node{
		Name: node.Name, UID: string(node.UID), Etcd: labelled, Deleting: node.DeletionTimestamp != nil,
		Remove:      node.Annotations[names.AnnotationRemove],
		RemovedName: node.Annotations[names.AnnotationRemovedName],
		LastMember:  lastMember,
		Zone:        node.Labels[corev1.LabelTopologyZone],
		Maintenance: strings.EqualFold(node.Annotations[names.AnnotationMaintenance], "true"),
	}
}

func (c *Controller) readNode(ctx context.Context, name string) (_ quorum.Node, exists bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	node, err := c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return quorum.Node{}, false, kube.IgnoreNotFound(err)
	}
	return c.summarize(node), true, nil
}
