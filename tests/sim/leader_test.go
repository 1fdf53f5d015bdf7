package sim

import (
	"errors"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
)

const (
	heardLife   = 3 * time.Second
	steadyAfter = 5 * time.Second
	// notReadyAfter is when a member's Lease has lapsed for both thresholds.
	notReadyAfter = 20 * time.Second
	// A learner is evicted after silenceLimit without a report, or stallLimit without progress.
	silenceLimit = 10 * time.Second
	stallLimit   = 15 * time.Second
)

// leadership is what a leader keeps in memory, and the next one lacks.
type leadership struct {
	leader *server
	since  time.Time
	heard  []heard
	// learner was first seen at learnerSince, and last reported at learnerHeard.
	learner                    quorum.ID
	learnerSince, learnerHeard time.Time
}

type heard struct {
	quorum.Request
	first, last time.Time
}

func (l *leadership) hearLearner(id quorum.ID, now time.Time) {
	if id == l.learner {
		l.learnerHeard = now
	}
}

func (l *leadership) hear(r quorum.Request, now time.Time) {
	first := now
	l.heard = slices.DeleteFunc(l.heard, func(old heard) bool {
		if old.Request == r && now.Sub(old.last) <= heardLife {
			first = old.first
		}
		return old.Request == r || (r.Want == quorum.WantJoin && old.Want == r.Want && old.PeerURL == r.PeerURL)
	})
	l.heard = append(l.heard, heard{r, first, now})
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
		c.leadership = leadership{leader: fit[w.random.IntN(len(fit))], since: w.now}
	}
	return c.leader
}

func (s *server) submit(c *etcd, r quorum.Request) error {
	leader := s.leaderOf(c)
	if leader.quorum() != c {
		return errors.New("etcd has no leader in reach")
	}
	c.hear(r, s.now)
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
			next.spec.Paused = next.spec.Paused || (next.specOf != 0 && next.spec.Size != 0)
			next.specOf = c.id
		})
	}
	// The Kubernetes API may be slow, or away.
	if s.chance(80) {
		s.showOnNodes(c)
		s.sweep(c)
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
	v := quorum.View{
		Cluster: c.id, Leader: s.member.id, Members: slices.Clone(c.members), Ledger: c.ledger, Requests: requests,
		Nodes: c.nodes, NodesKnown: true, NewLeader: s.now.Sub(c.since) < heardLife,
		Memberless: len(s.list(c).Current()) - len(c.members),
	}
	if c.specOf == c.id {
		v.Declared = &c.spec
	}
	for i := range v.Members {
		s.probe(c, &v.Members[i])
	}
	c.heard = slices.DeleteFunc(c.heard, func(h heard) bool {
		_, met := c.members.ByName(h.Name)
		return s.now.Sub(h.last) > heardLife || met
	})
	for _, h := range c.heard {
		if h.Want != quorum.WantJoin {
			v.Pending = append(v.Pending, h.Request)
			continue
		}
		v.Standbys = append(v.Standbys, quorum.Standby{Name: h.Name, PeerURL: h.PeerURL, Steady: s.now.Sub(h.first) >= steadyAfter})
		if node := quorum.NodeOf(h.Name); c.records.Released(node) {
			v.Unregistered = append(v.Unregistered, node)
		}
	}
	return v
}

func (s *server) probe(c *etcd, m *quorum.Member) {
	h := s.hostOf(c, m.ID)
	if h != nil && h.side == s.side && h.server.takesCalls() {
		m.Health, h.upAt = quorum.Healthy, s.now
	}
	i := slices.IndexFunc(s.hosts, func(h *host) bool { return h.node == m.Node() })
	m.NotReady = m.Health == quorum.Silent && (i < 0 || s.now.Sub(s.hosts[i].upAt) > notReadyAfter)
	if m.Learner {
		if c.learner != m.ID {
			c.learner, c.learnerSince, c.learnerHeard = m.ID, s.now, s.now
		}
		m.Stalled = s.now.Sub(c.learnerHeard) > silenceLimit || s.now.Sub(c.learnerSince) > stallLimit
	}
}

// act records a step and carries it out. It reports whether the leader knows that this has worked.
func (s *server) act(c *etcd, view quorum.View, step quorum.Step) bool {
	s.logf("%s leads %s: %s", s.node, c.id, step)
	if step.Action == quorum.HandOver {
		c.leadership = leadership{leader: s.hostOf(c, step.ID).server, since: s.now}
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
	for _, entry := range c.servers {
		if _, at := c.node(entry.Node); at < 0 && entry.Cluster == c.id && s.at(entry.URL, s.host, c.keys) == nil && s.chance(20) {
			s.release(c, entry.Node)
		}
	}
}
