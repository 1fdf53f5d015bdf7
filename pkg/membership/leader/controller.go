// Package leader changes etcd's member list, and shows the result on Nodes.
//
// It runs on every server and acts on the one that leads etcd. One loop
// observes, asks package quorum for a step, carries it out and observes
// again. wrangler handlers wake that loop and write its outcome to the Nodes,
// so a slow Kubernetes API never holds up a join.
package leader

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/membership/compaction"
)

const (
	// idleInterval is how soon a request that waits is looked at again.
	idleInterval  = time.Second
	retryInterval = 200 * time.Millisecond
)

var errNotLeader = errors.New("etcd has no leader in reach")

// Controller is the member controller.
type Controller struct {
	// Observations counts the times that it has probed the members.
	Observations prometheus.Counter
	// Contents must be set before it runs.
	Contents Contents
	// Deltas is set if backups follow the history, so that a compaction has to wait for them.
	Deltas bool

	cluster *cluster.Cluster
	kube    *kube.Clients
	repair  Repair

	// turn is held by whoever reconciles, and guards the fields below it.
	turn     chan struct{}
	declined declined
	// dialled is the last learner whose peer port answered.
	dialled quorum.ID

	memoryMu sync.Mutex
	memory   quorum.Memory

	wake     watched.Trigger
	declared watched.Value[*quorum.Declaration]
	// latest is the leader's last observation, and nil on other servers.
	latest watched.Value[*observation]

	// churning is compaction's word for it. scrubbing is when Scrub was first asked for its revision.
	churning  atomic.Bool
	scrubbing watched.Value[compaction.Mark]
}

// Contents compares the members' contents.
type Contents interface {
	// Latest returns the last comparison, and Compare asks for another without waiting for it.
	Latest() quorum.Comparison
	Compare()
	// Reading returns the revision that is being compared, or zero.
	Reading() int64
}

// Repair is what self-repair goes by.
type Repair struct {
	// NotReady reports whether a member's Lease has lapsed for both thresholds.
	NotReady func(member string) bool
	// SteadyAfter is how long a standby must have been up before it replaces a voter.
	SteadyAfter time.Duration
}

// Register returns a controller whose handlers run with clients.
func Register(ctx context.Context, c *cluster.Cluster, clients *kube.Clients, repair Repair) *Controller {
	ctrl := &Controller{cluster: c, kube: clients, repair: repair, turn: make(chan struct{}, 1), wake: watched.NewTrigger()}
	ctrl.Observations = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "quorate_etcd_member_observations_total", Help: "How often this server, as the leader, has looked at the members in order to decide.",
	})
	clients.Nodes.Cache().AddIndexer(concernedIndex, func(node *corev1.Node) ([]string, error) {
		if concerned(node) {
			return []string{concernedIndex}, nil
		}
		return nil, nil
	})
	clients.Nodes.OnChange(ctx, "etcd-member", func(name string, node *corev1.Node) (*corev1.Node, error) {
		return node, ctrl.onNode(ctx, name, node)
	})
	return ctrl
}

// Run reconciles whenever this server leads, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var trouble logging.Once
	for {
		local, replaced := c.cluster.Local.Watch()
		var elected <-chan struct{}
		if local != nil {
			elected = local.LeaderChanged()
		}
		result, err := c.reconcile(ctx, nil)
		pause := watched.Beat(idleInterval)
		if failed := err != nil && !errors.Is(err, errNotLeader); failed || result.retry {
			pause = retryInterval
			if failed && ctx.Err() == nil {
				trouble.Warnf("Cannot reconcile etcd's members, retrying: %v", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-elected:
			c.cluster.Refresh()
		case <-replaced:
		case <-time.After(pause):
		}
	}
}

// Submit puts requests to the leader, wherever it is, and returns how they
// stand once all that can be done now has been.
func (c *Controller) Submit(ctx context.Context, s serverapi.MemberRequest) (serverapi.MemberReply, error) {
	local := c.cluster.Local.Get()
	if local.Leads() {
		if s.Learner != 0 {
			settled := local.Settled()
			c.remember(func(m *quorum.Memory, now time.Time) { m.HearLearner(s.Learner, s.Progress, settled, now) })
			// A learner that was sent a database applies nothing until the next entry.
			return serverapi.MemberReply{}, cluster.PulseRecord.Put(ctx, c.cluster.Etcd, s.Learner)
		}
		if s.DryRun {
			return c.rehearse(ctx, local, s.Requests)
		}
		var fresh bool
		c.remember(func(m *quorum.Memory, now time.Time) { fresh = m.BeginCall(s.Requests, now) })
		defer c.remember(func(m *quorum.Memory, now time.Time) { m.EndCall(s.Requests, now) })
		if view, ok := c.View(); ok && !fresh {
			if verdicts, ok := view.StillStandby(s.Requests); ok {
				return serverapi.MemberReply{Verdicts: verdicts}, nil
			}
		}
		result, err := c.reconcile(ctx, s.Requests)
		if errors.Is(err, errNotLeader) && len(result.Steps) > 0 {
			err = nil // it handed over; the asker goes on with the next leader
		}
		return result.MemberReply, err
	}
	seen := c.cluster.Seen.Get()
	leaderID := seen.Probes.Leader()
	if local != nil && local.Leader() != 0 {
		leaderID = local.Leader()
	}
	leader, known := seen.ServerOf(leaderID)
	if !known || s.Forwarded {
		c.cluster.Refresh()
		return serverapi.MemberReply{}, errNotLeader
	}
	s.Forwarded = true
	reply, err := serverapi.Submit.Call(ctx, c.cluster.API, leader.URL, s)
	if err != nil {
		c.cluster.Refresh()
	}
	return reply, err
}

func (c *Controller) takeTurn(ctx context.Context) (release func(), err error) {
	select {
	case c.turn <- struct{}{}:
		return func() { <-c.turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
