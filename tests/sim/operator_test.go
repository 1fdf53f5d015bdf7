package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
)

// settleTime is longer than anything that a cluster does by itself.
const settleTime = 25 * time.Second

// heal ends the faults, and has an operator follow the manual until the cluster has its declared size.
func (w *world) heal() {
	w.mend()
	w.settle()
	w.checkEntries()
	for _, h := range w.hosts {
		if h.disableEtcd {
			h.disableEtcd = false
			h.stop()
		}
	}
	for round := 0; ; round++ {
		w.startAll()
		w.settle()
		w.logf("the operator sees:%s", w)
		w.checkSplitIsReported()
		if w.converged() {
			return
		}
		w.require(round < 12, "the cluster does not converge:%s", w)
		w.operate()
	}
}

// settle waits until the cluster has stopped restarting its servers, and has had time for the rest.
func (w *world) settle() {
	began := w.now
	for w.run(settleTime); w.now.Sub(w.lastRestart) < settleTime; w.run(time.Second) {
		w.require(w.now.Sub(began) < 20*time.Minute, "the servers keep restarting:%s", w)
	}
}

func (w *world) String() string {
	var text strings.Builder
	for _, h := range w.hosts {
		if s := h.server; s == nil {
			fmt.Fprintf(&text, "\n  %s is down: %v", h.node, h.failure)
		} else {
			known := s.peers.Peers
			fmt.Fprintf(&text, "\n  %s in %s, epoch %d, quorum %t, fenced %t, rivals %v, members %v, running %v: %s",
				h.node, known.ClusterID, known.Epoch, s.quorum() != nil, s.fenced(), s.rivals, known.Members, s.running, s.plan.Status.Text)
		}
	}
	return text.String()
}

// serving returns the first server that has a quorum, or nil.
func (w *world) serving() *server {
	for _, h := range w.hosts {
		if h.server != nil && h.server.quorum() != nil {
			return h.server
		}
	}
	return nil
}

func (w *world) converged() bool {
	first := w.serving()
	if first == nil {
		return false
	}
	c, voters := first.quorum(), 0
	for _, h := range w.hosts {
		s := h.server
		if s == nil || s.quorum() != c || len(s.rivals) > 0 {
			return false
		}
		if s.running.digest != c.ring.digest() || s.running.version != cmp.Or(c.version, s.running.version) {
			return false
		}
		if phase := s.plan.Status.Phase; phase == ownplan.Voter {
			voters++
		} else if phase != ownplan.Standby {
			return false
		}
	}
	return c.ring.phasesLeft == 0 && !c.turns.Upgrade.Begun() && voters == len(c.members) && voters == min(cmp.Or(c.spec.Size, len(w.hosts)), len(w.hosts))
}

// find returns the first running server of which something holds, or nil.
func (w *world) find(holds func(*server) bool) *server {
	for _, h := range w.hosts {
		if h.server != nil && h.server.booted && holds(h.server) {
			return h.server
		}
	}
	return nil
}

func (w *world) any(holds func(*server) bool) bool { return w.find(holds) != nil }

// operate takes the one step that the manual gives for what the servers show.
func (w *world) operate() {
	switch s := w.serving(); {
	case w.move.destination != nil || w.any((*server).fenced):
		w.finishMove()
	case s == nil:
		w.checkQuorumIsLostForGood()
		w.recoverQuorum(w.hosts)
	case len(s.rivals) > 0 || w.any(s.isRivalOf):
		w.recoverQuorum(slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return h.memberOf(s.quorum()) == nil }))
	default:
		s.bringIn(s.quorum())
	}
}

// isRivalOf is false for a copy, although it may have the address of a former rival.
func (s *server) isRivalOf(other *server) bool {
	return other.disk.keys == s.disk.keys && slices.Contains(other.rivals, s.url)
}

// finishMove aborts a move, or once the destination has served gives it the source's hosts.
func (w *world) finishMove() {
	to := w.move.destination
	for _, h := range w.hosts {
		if to != nil && h.read(h.disk.identity).Peers.Origin != w.move.ID {
			h.wipe()
			h.joinThrough(0)
		} else if h.server != nil && h.server.booted {
			h.server.abort()
		}
	}
	if to != nil {
		w.move = move{}
	}
}

// A cluster whose voters' majority is whole, and still belongs to it, comes back by itself.
func (w *world) checkQuorumIsLostForGood() {
	for _, c := range w.clusters {
		whole := c.members.Voters().Filter(func(m quorum.Member) bool {
			return slices.ContainsFunc(w.hosts, func(h *host) bool {
				own, stored := h.disk.folder.data, h.read(h.disk.identity)
				return own != nil && own.id == m.ID && !own.corrupt && !stored.Restoring && stored.Peers.ClusterID == c.id
			})
		})
		w.require(len(whole) < quorum.Majority(len(c.members.Voters())), "cluster %s has its voters and does not serve:%s", c.id, w)
	}
}

// recoverQuorum stops all servers, and resets the first candidate that can be, if need be with a loss. Failing that, it restores a backup.
func (w *world) recoverQuorum(candidates []*host) {
	w.stopAll()
	i := slices.IndexFunc(candidates, func(h *host) bool { return h.reset(false) == nil })
	if i < 0 {
		i = slices.IndexFunc(candidates, func(h *host) bool { return h.reset(true) == nil })
	}
	if i < 0 && len(w.backups) == 0 { // the founding has failed, and nothing is lost by doing it again
		i = 0
		candidates[0].wipe()
	} else if i < 0 {
		i = 0
		w.require(candidates[0].restore(len(w.backups)-1, false) == nil, "the last backup cannot be restored")
	}
	candidates[i].start()
	w.run(time.Second)
}

// bringIn does what `quorate status` and the other servers' status texts ask for.
func (s *server) bringIn(c *etcd) {
	gone := func(node string) bool {
		return !slices.ContainsFunc(s.hosts, func(h *host) bool { return h.node == node })
	}
	s.commit(c, func(next *contents) {
		next.spec.Paused = false
		for i, n := range next.nodes { // upgrades and rotations wait for their servers
			next.nodes[i].Deleting = n.Deleting || gone(n.Name)
		}
	})
	for _, node := range c.ledger.Retired {
		s.order(c, quorum.Request{Want: quorum.WantAllow, Node: node})
	}
	for _, m := range c.members {
		if gone(m.Node()) {
			s.removeMember(c, m)
		}
	}
	for _, h := range s.hosts {
		other := h.server
		switch {
		case other != nil && other.quorum() == c:
			if other.plan.Status.Phase == ownplan.Removed || other.ownNode.Deleted {
				h.stop()
			}
		case h.failure != nil && h.joinURL == s.url && h.read(h.disk.identity).Peers.ClusterID != c.id: // a rival with corrupt data
			h.wipe()
		case h.disk.keys != c.keys || h.read(h.disk.identity).Restoring: // a copy, or half of one
			h.wipe()
			fallthrough
		default:
			h.joinURL = s.url
			h.stop()
		}
	}
}
