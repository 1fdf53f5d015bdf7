package sim

import (
	"errors"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
	"quorate.dev/quorate/pkg/rollout"
	"quorate.dev/quorate/pkg/rollout/restart"
)

// The heartbeat's thresholds, as an operator could set them.
const (
	steadyAfter = 5 * time.Second
	// notReadyAfter is when a member's Lease has lapsed for both.
	notReadyAfter = 20 * time.Second
)

// leadership is what a leader keeps in memory, and the next one lacks.
type leadership struct {
	leader *server
	memory quorum.Memory
	// latest is the view of its last reconcile, from latestAt.
	latest   quorum.View
	latestAt time.Time
	// declared is what it has last read of EtcdCluster, or nil.
	declared *quorum.Declaration
}

// leaderOf returns the server that leads a cluster with a quorum, after an election if one is needed.
func (w *world) leaderOf(c *etcd) *server {
	side, _ := w.majority(c)
	var fit []*server
	for _, listed := range c.members {
		if h := w.hostOf(c, listed.ID); h != nil && !listed.Learner && h.side == side {
			fit = append(fit, h.server)
		}
	}
	if !slices.Contains(fit, c.leader) {
		c.leadership = leadership{leader: fit[w.random.IntN(len(fit))]}
	}
	return c.leader
}

func (s *server) submit(c *etcd, r quorum.Request) error {
	leader := s.leaderOf(c)
	if leader.quorum() != c {
		return errors.New("etcd has no leader in reach")
	}
	requests := []quorum.Request{r}
	fresh := c.memory.BeginCall(requests, s.now)
	defer c.memory.EndCall(requests, s.now)
	if !fresh && s.now.Sub(c.latestAt) < quorum.ViewLife {
		if verdicts, ok := c.latest.StillStandby(requests); ok {
			return ownplan.AnswerOf(verdicts)
		}
	}
	var verdicts []quorum.Verdict
	if leader == s {
		verdicts = leader.reconcile(c, r)
	} else {
		s.survive(func() { verdicts = leader.reconcile(c, r) })
	}
	return ownplan.AnswerOf(verdicts)
}

func (s *server) lead() time.Duration {
	c := s.quorum()
	if c == nil || s.leaderOf(c) != s {
		return time.Second
	}
	if c.specOf != c.id { // a reset pauses a spec that may be from another time
		s.commit(c, func(next *contents) {
			next.spec.Paused = next.spec.Paused || (next.specOf != 0 && rollout.MustPause(next.wanted()))
			next.specOf = c.id
			next.turns.Upgrade, next.turns.UpgradeRevision = restart.Upgrade{Cluster: c.id}, int64(s.next())
		})
	}
	// The Kubernetes API may be slow, or away.
	if s.chance(80) {
		s.showOnNodes(c)
		s.sweep(c)
		s.wake(partRollOut)
	}
	s.reconcile(c)
	return time.Second
}

// reconcile takes steps until none is left, and returns how the requests then stand.
func (s *server) reconcile(c *etcd, requests ...quorum.Request) (verdicts []quorum.Verdict) {
	for range 32 {
		if s.quorum() != c || s.leaderOf(c) != s {
			break
		}
		view := s.observe(c, requests)
		c.latest, c.latestAt = view, s.now
		plan := quorum.Decide(view)
		if plan.Compare { // no bit flips here
			view.Compared = quorum.Alike(view.Members)
			plan = quorum.Decide(view)
		}
		if verdicts = plan.Verdicts; plan.Step == nil || !s.act(c, view, *plan.Step) {
			break
		}
	}
	return verdicts
}

func (s *server) observe(c *etcd, requests []quorum.Request) quorum.View {
	v := quorum.View{Cluster: c.id, Leader: s.member.id, Members: s.probe(c), Ledger: c.ledger, Requests: requests, Nodes: c.nodes, NodesKnown: true}
	v.Declared = c.declared
	found := quorum.Findings{Now: s.now, Servers: len(s.list(c).Current()), SteadyAfter: steadyAfter}
	for _, m := range v.Members {
		i := slices.IndexFunc(s.hosts, func(h *host) bool { return h.node == m.Node() })
		if m.Health == quorum.Silent && (i < 0 || s.now.Sub(s.hosts[i].upAt) > notReadyAfter) {
			found.Lapsed = append(found.Lapsed, m.ID)
		}
	}
	c.memory.Complete(&v, found)
	v.MarkUnregistered(c.records.Released)
	return v
}

// probe returns the members with their health.
func (s *server) probe(c *etcd) quorum.Members {
	members := slices.Clone(c.members)
	for i, m := range members {
		if h := s.hostOf(c, m.ID); h != nil && h.side == s.side && h.server.takesCalls() {
			members[i].Health, h.upAt = quorum.Healthy, s.now
		}
	}
	return members
}

// act records a step and carries it out. It reports whether the leader knows that this has worked.
func (s *server) act(c *etcd, view quorum.View, step quorum.Step) bool {
	s.logf("%s leads %s: %s", s.node, c.id, step)
	if step.Action == quorum.HandOver {
		c.leadership = leadership{leader: s.hostOf(c, step.ID).server}
		return false
	}
	s.write()
	s.commit(c, func(next *contents) { next.ledger = view.Ledger.With(step) })
	if !step.ChangesMembers() {
		return true
	}
	if s.lossy && s.chance(30) { // etcd drops the change
		return false
	}
	s.write()
	s.checkChange(c, step)
	s.commit(c, func(next *contents) {
		i := slices.IndexFunc(next.members, func(m quorum.Member) bool { return m.ID == step.ID })
		switch step.Action {
		case quorum.AddLearner:
			next.members = append(next.members, quorum.Member{ID: s.newID(), Name: step.Name, PeerURL: step.PeerURL, Learner: true})
		case quorum.Promote:
			next.members[i].Learner = false
		case quorum.UpdatePeer:
			next.members[i].PeerURL = step.PeerURL
		default:
			next.members = slices.Delete(next.members, i, i+1)
		}
	})
	s.checkQuorumKept(c, step)
	return !s.lossy || s.chance(70)
}

// showOnNodes writes the outcome of one Node's request.
func (s *server) showOnNodes(c *etcd) {
	view := s.observe(c, nil)
	for i, node := range c.nodes {
		shown := node
		switch outcome := view.Outcome(node); outcome.Phase {
		case quorum.Refused:
			shown.Remove = "false"
		case quorum.Gone:
			shown.RemovedName = outcome.Removal.Name
		case quorum.Rejoined:
			shown.Remove, shown.RemovedName = "false", ""
		case quorum.Released:
			s.release(c, node.Name)
			s.write()
			s.commit(c, func(next *contents) { next.nodes = slices.Delete(next.nodes, i, i+1) })
			return
		}
		if shown != node {
			s.write()
			s.commit(c, func(next *contents) { next.nodes[i] = shown })
		}
	}
}

func (s *server) release(c *etcd, node string) {
	switch c.records.AfterDeletion(s.list(c), node) {
	case registry.Drop:
		s.commit(c, func(next *contents) { next.dropServer(node) })
	case registry.MarkDeleted:
		s.commit(c, func(next *contents) {
			details := next.records.Extra[node]
			details.Value.NodeDeleted = true
			next.records.Extra[node] = details
		})
	}
}

// sweep drops the entries of servers that have no Node, and do not answer.
func (s *server) sweep(c *etcd) {
	for _, entry := range registry.Dispensable(s.list(c)) {
		if _, at := c.node(entry.Node); at < 0 && s.at(entry.URL, s.host, c.keys) == nil && s.chance(20) {
			s.release(c, entry.Node)
		}
	}
}
