package sim

import (
	"slices"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
	"quorate.dev/quorate/pkg/recovery/resetplan"
	"quorate.dev/quorate/pkg/rollout/restart"
)

// history is what has been done to a server since an operator last started it. Only the checks read it.
type history struct {
	// removed is set once an operator has had its voter removed.
	removed bool
	// nodeDeleted is set once an operator has deleted the Node that it had.
	nodeDeleted bool
	// in is the cluster in which that happened.
	in *etcd
	// restarting is its member, from restartingSince, when it was told to restart, until it is back.
	restarting      quorum.ID
	restartingSince time.Time
}

// A data dir that has belonged to a cluster never founds another.
func (s *server) checkFounding() {
	s.require(!s.disk.belonged, "%s founds a cluster from a data dir that has belonged to one", s.node)
}

// No server runs with one cluster's keys and another's member.
func (s *server) checkIdentity() {
	own := s.disk.folder.data
	s.require(own == nil || own.cluster.keys == s.disk.keys, "%s starts with keys that are not its member's", s.node)
}

// Once its bundle is written, a cluster accepts no write.
func (s *server) checkServes(c *etcd) {
	s.require(!c.exported, "%s reaches a quorum of cluster %s after its export", s.node, c.id)
	s.disk.belonged = s.disk.belonged || s.registered
}

// Data moves aside only once the server's cluster lists the members without it.
func (s *server) checkMoveAside() {
	own := s.disk.folder.data
	_, listed := own.cluster.members.ByID(own.id)
	s.require(!listed || own.cluster.id != s.peers.Peers.ClusterID, "%s moves aside the data of member %s, which is listed", s.node, own.id)
}

// Data that never served never pushes out data that did, and a reset or restore destroys nothing recent.
func (h *host) checkDeletion(old movedAside, newer []movedAside) {
	served := slices.DeleteFunc(slices.Clone(newer), func(a movedAside) bool { return !a.data.voted })
	h.require(!old.data.voted || len(served) >= 3, "%s deletes a voter's data for that of members that never voted", h.node)
	h.require(!old.data.voted || !old.replaced, "%s deletes the data from before a reset or restore", h.node)
}

// No reset or restore goes ahead while a server that the backup names has a quorum.
func (h *host) checkNoLiveQuorum(from backup, past resetplan.History) {
	for _, entry := range from.servers {
		if other := h.at(entry.URL, h, from.keys); other != nil && other.quorum() != nil {
			h.require(slices.Contains(past.Overruled, other.quorum().id), "%s replaces a cluster that has a quorum at %s", h.node, entry.URL)
		}
	}
}

// A server that has had a quorum since before a reset keeps it, unless the operator has decided against its cluster.
func (s *server) checkLeaving(left quorum.ID, hadQuorum bool) {
	reset := s.reset()
	alive := hadQuorum && s.serving && s.servingSince.Before(reset.At)
	s.require(!alive || slices.Contains(reset.Overrules, left), "%s gives up a quorum that it has had since before the reset", s.node)
}

// A removed server stays out until an operator restarts it, and so does one whose Node was deleted.
func (s *server) checkChange(c *etcd, step quorum.Step) {
	i := slices.IndexFunc(s.hosts, func(h *host) bool { return h.node == quorum.NodeOf(step.Name) })
	if i < 0 || s.hosts[i].server == nil {
		return
	}
	h, status := s.hosts[i], s.hosts[i].server.plan.Status
	switch step.Action {
	case quorum.AddLearner:
		s.require(!h.removed || h.in != c, "%s is back from its removal without a restart", h.node)
		s.require(!h.nodeDeleted || h.in != c, "%s gets a member although its Node was deleted", h.node)
	case quorum.Remove:
		if step.Cause.Ordered() && status.Phase == ownplan.Voter && status.Name == step.Name {
			h.removed, h.in = true, c
		}
	}
}

// No membership change costs the quorum.
func (s *server) checkQuorumKept(c *etcd, step quorum.Step) {
	_, ok := s.majority(c)
	s.require(ok, "the step %q has cost cluster %s its quorum", step, c.id)
}

// Two voters never restart at once for upgrades, rotations or catching up. One that stays away for minutes has failed.
func (s *server) checkRestartsAlone() {
	if s.member == nil {
		return
	}
	c := s.member.cluster
	voters := c.members.Voters()
	// A member of a cluster that its server has left is about to stop anyway.
	if _, votes := voters.ByID(s.member.id); !votes || s.hasLeft(c) {
		return
	}
	for _, h := range s.hosts {
		_, votes := voters.ByID(h.restarting)
		failed := s.now.Sub(h.restartingSince) > restart.StuckAfter-restart.TurnTime
		s.require(h == s.host || !votes || failed, "%s and %s are told to restart at once", h.node, s.node)
	}
	s.restarting, s.restartingSince = s.member.id, s.now
}

// Of three voters or more, one is picked to restart only while a majority runs without it.
func (w *world) checkMajorityStays(c *etcd, node string) {
	voters := c.members.Voters()
	own, votes := voters.OfNode(node)
	if !votes || len(voters) < 3 {
		return
	}
	if h := w.hostOf(c, own.ID); h != nil && h.server.stopping { // a further order changes nothing
		return
	}
	running := voters.Without(own.ID).Filter(func(m quorum.Member) bool { return w.hostOf(c, m.ID) != nil })
	w.require(len(running) >= quorum.Majority(len(voters)), "the restart of %s would cost cluster %s its quorum", node, c.id)
}

// The entry of a running server goes with its Node, or it would halt upgrades.
func (w *world) checkEntries() {
	for _, h := range w.hosts {
		if c := h.in; h.nodeDeleted && h.server != nil && h.server.quorum() == c {
			_, hasMember := c.members.OfNode(h.node)
			_, listed := c.records.Servers[h.node]
			w.require(hasMember || !listed || len(h.server.list(c).Current()) <= 1, "%s is still in the registry, although its Node was deleted", h.node)
		}
	}
}

// If two clusters with the same keys accept writes and one knows where the other is, both say so.
func (w *world) checkSplitIsReported() {
	for _, h := range w.hosts {
		s := h.server
		if s == nil || s.quorum() == nil {
			continue
		}
		for _, url := range s.askedURLs() {
			if other := w.at(url, h, h.disk.keys); other != nil && other.quorum() != nil && other.quorum() != s.quorum() {
				w.require(len(s.rivals) > 0 && len(other.rivals) > 0, "%s and %s serve different clusters, and one does not report that", s.node, other.node)
			}
		}
	}
}
