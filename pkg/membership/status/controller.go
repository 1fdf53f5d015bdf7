// Package status shows the members' health in Kubernetes.
//
// Every server renews its member's Lease and watches the others', so any can
// report. The one that leads etcd writes EtcdCluster's status and the Nodes'
// EtcdIsVoter condition, and deletes the Leases of members that are gone.
package status

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
)

// voterIndex finds the Nodes that have, or should have, the EtcdIsVoter condition.
const voterIndex = "etcd-health"

// Values configures a Controller.
type Values struct {
	// Node is this server's.
	Node       string
	Cluster    *cluster.Cluster
	Kube       *kube.Clients
	Thresholds config.Heartbeat
	// APIReady reports whether a Kubernetes API server is in reach.
	APIReady func() bool
	// Describe says what only this server knows.
	Describe func() serverapi.Description
}

// Controller is the health controller.
type Controller struct {
	Values
	leases *leaseClock
	steady steadier
	writer statusWriter
	// others holds the other servers' problems, while this one leads.
	others watched.Value[othersProblems]
}

// Register returns a controller whose handlers run with v.Kube.
func Register(ctx context.Context, v Values) *Controller {
	c := &Controller{Values: v, leases: newLeaseClock(), steady: steadier{}, writer: statusWriter{kube: v.Kube}}
	v.Kube.Nodes.Cache().AddIndexer(voterIndex, func(node *corev1.Node) ([]string, error) {
		if _, labelled := node.Labels[names.LabelEtcd]; labelled || kube.Condition(node, names.ConditionIsVoter).Type != "" {
			return []string{voterIndex}, nil
		}
		return nil, nil
	})
	v.Kube.MemberLeases.OnChange(ctx, "etcd-health", func(_ string, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
		if lease != nil {
			c.leases.saw(lease.Name, lease.Spec.RenewTime, time.Now())
		}
		return lease, nil
	})
	return c
}

// Report probes the members and judges the cluster. It needs neither a quorum nor the API.
func (c *Controller) Report(ctx context.Context) health.Report {
	// A quorum that is there answers at once, and the last list does for one that is not.
	list, local := c.Cluster.Known(), c.Cluster.Local.Get()
	if local != nil && local.IsReady() && local.ClusterID() == list.ClusterID {
		list.Members = local.Listed()
	}
	var ledger quorum.Ledger
	if c.Cluster.Seen.Get().Serving {
		quick, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if fresh, err := c.Cluster.Roster(quick); err == nil {
			list = fresh
			stored, _ := cluster.LedgerRecord.Get(quick, c.Cluster.Etcd)
			ledger = stored.Value
		}
	}
	seen := cluster.Observed{Roster: list}
	descriptions := make(chan map[string]serverapi.Description, 1)
	go func() {
		quick, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		descriptions <- maps.Collect(serverapi.Describe.CallAll(quick, c.Cluster.API, list.URLs(c.Node), serverapi.None{}))
	}()
	seen.Members, seen.Probes = c.Cluster.Pool.Probe(ctx, list.Members, local.Settled())
	o := c.observe(seen, time.Now())
	described := <-descriptions
	include(&o, c.Values.Describe()) // the list may have this server at an address that it has left
	for _, url := range slices.Sorted(maps.Keys(described)) {
		include(&o, described[url])
	}
	o.Retired = ledger.Retired
	return health.Assess(o)
}

// NotReady reports whether a member's Lease has lapsed for both thresholds.
func (c *Controller) NotReady(member string) bool {
	return c.Kube.MemberLeases.Informer().HasSynced() && c.leases.silence(member, time.Now()) >= c.Thresholds.Unknown+c.Thresholds.NotReady
}

func include(o *health.Observation, d serverapi.Description) {
	o.Progress, o.Witness = cmp.Or(d.Progress, o.Progress), cmp.Or(d.Witness, o.Witness)
	o.ServerProblems, o.VIPs = append(o.ServerProblems, d.Problems...), append(o.VIPs, d.VIPs...)
	o.Backups.Off, o.Backups.Stores = o.Backups.Off || d.Backups.Off, append(o.Backups.Stores, d.Backups.Stores...)
	o.Backups.Readable = append(o.Backups.Readable, d.Backups.Readable...)
}

func (c *Controller) observe(seen cluster.Observed, now time.Time) health.Observation {
	o := health.Observation{
		Cluster: seen.ClusterID, Epoch: seen.Epoch, Leader: seen.Probes.Leader(),
		API:         c.APIReady() && c.Kube.Nodes.Informer().HasSynced() && c.Kube.MemberLeases.Informer().HasSynced(),
		APIExpected: len(seen.APIServers()) > 0, Rivals: c.Cluster.Rivals.Get(), Thresholds: c.Thresholds,
	}
	for _, s := range seen.Servers {
		o.Servers = append(o.Servers, s.Node)
	}
	for _, listed := range seen.Members {
		m := health.Member{Member: listed, Silence: c.leases.silence(listed.Name, now)}
		_, err := c.Kube.Nodes.Cache().Get(m.Node())
		m.HasNode = err == nil
		_, err = c.Kube.MemberLeases.Cache().Get(metav1.NamespaceSystem, m.Name)
		m.HasLease = err == nil
		if answer := seen.Probes[m.ID]; answer != nil {
			m.Version, m.DBSize = answer.Version, answer.DbSize
			o.NoSpace, o.Corrupt = o.NoSpace || answer.NoSpace(), o.Corrupt || answer.Corrupt()
		}
		o.Members = append(o.Members, m)
	}
	return o
}

// Run publishes the cluster's health whenever this server leads, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() { run.WhileLeading(ctx, &c.Cluster.Local, c.askOthers) })
	run.Loop{Name: "publish etcd's health", Every: time.Second, Wake: c.Cluster.Seen.Changed}.Run(ctx, func(ctx context.Context) error {
		defer watched.Pause(ctx, 100*time.Millisecond, nil) // so that a burst of changes takes one step
		seen := c.Cluster.Seen.Get()
		c.leases.keep(seen.Members)
		return c.reconcile(ctx, seen, c.Cluster.Local.Get())
	})
}

func (c *Controller) reconcile(ctx context.Context, seen cluster.Observed, local *etcd.Member) error {
	now := time.Now()
	seen.Members = c.steady.apply(seen.Members, now)
	if !c.observe(seen, now).API {
		return nil
	}
	old, err := c.writer.read(ctx, local.Leads(), now)
	if old == nil {
		return err
	}
	// A server that has just started has seen no silence yet, but the last leader had.
	for _, m := range old.Status.Members {
		c.leases.inherit(m, c.Thresholds, now)
	}
	if !local.Leads() {
		return nil
	}
	o := c.observe(seen, now)
	o.Leader = local.ID()
	if include(&o, c.Values.Describe()); o.Progress == nil { // a new leader has yet to find out
		o.Progress = progressOf(old.Status)
	}
	include(&o, c.others.Get().or(old.Status, nodeOf(local)))
	if o.NoSpace || o.Corrupt { // no write can succeed
		return nil
	}
	return errors.Join(c.writer.write(ctx, health.Assess(o).Status), c.markNodes(ctx, seen.Members), c.dropLeases(ctx, seen.Members))
}
