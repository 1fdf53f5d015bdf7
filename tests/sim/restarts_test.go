package sim

import (
	"fmt"
	"slices"
	"time"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/rollout"
	"quorate.dev/quorate/pkg/rollout/restart"
	"quorate.dev/quorate/pkg/rollout/rotation"
	"quorate.dev/quorate/pkg/rollout/upgrade"
)

const (
	// An order arrives within orderTime or never, and its server's member then stops within stopTime.
	orderTime = 2 * time.Second
	stopTime  = 5 * time.Second
	// upgradeInterval is how soon the leader looks again during an upgrade. That is sooner than an order may arrive.
	upgradeInterval = 250 * time.Millisecond
	// trialTime is for how long a new release is not ready.
	trialTime = 3 * time.Second
)

// versions are what an operator can ask for. Hosts begin with the first.
var versions = []string{"v0.2.0", "v0.2.1", "v0.2.2"}

// A ring is the phase of a cluster's keys.
type ring struct {
	serial uint64
	// phasesLeft is above zero while a rotation is busy, and without are the Nodes that it goes on without.
	phasesLeft int
	without    []string
}

func (r ring) digest() string { return fmt.Sprint("keys-", r.serial) }

// A program is a release, and the digest of the keys that it is started with.
type program struct{ version, digest string }

// restarts is what a server keeps in memory about them.
type restarts struct {
	running program
	// orders are on their way to this server. Each sets one field.
	orders   []program
	stopping bool
	// The upgrade, the rotation and catching up each time the turns by themselves.
	upgradeClock, rotationClock, catchUpClock restart.Clock
}

// later goes on with a part's work in its next turn. Anything may happen in between, and a crash ends it.
func (s *server) later(part int, rest func()) { s.rest[part] = rest }

// rollOut is the leader's look at EtcdCluster. Its read, its probes, its write and its order each take a turn.
func (s *server) rollOut() time.Duration {
	c := s.quorum()
	if c == nil || s.leaderOf(c) != s || c.specOf != c.id || s.now.Sub(c.latestAt) >= quorum.ViewLife {
		return never
	}
	view, read := c.latest, c.contents
	underway := restart.Underway{Upgrade: read.turns.Upgrade.Begun(), Rotation: read.ring.phasesLeft > 0}
	view.Ledger.Declaration = underway.Declare(read.spec, view.Ledger.Size)
	c.declared = new(view.Ledger.Declaration)
	switch underway.Next(view.Progress()) {
	case restart.Rotating:
		turns := s.rotationClock.Observe(read.turns, s.now)
		s.later(partRollOut, func() { s.rotate(c, read, turns, view.Leader) })
	case restart.Upgrading:
		entries, _ := rollout.ToUpgrade(read.wanted(), s.list(c), view.Ledger) // only spec.members can be refused
		if !underway.Upgrade && !rollout.WantsOtherVersion(read.wanted(), entries) {
			break
		}
		turns := s.upgradeClock.Observe(read.turns, s.now)
		s.later(partRollOut, func() { s.upgrade(c, read, entries, turns, view.Leader) })
		return upgradeInterval
	}
	return never
}

// wanted returns EtcdCluster's spec.
func (c *contents) wanted() api.Spec {
	return api.Spec{Size: int32(c.spec.Size), Paused: c.spec.Paused, Version: api.Version(c.version)}
}

func (s *server) unready() string {
	switch {
	case s.stopping:
		return "it is stopping"
	case !s.plan.Status.Settled():
		return s.plan.Status.Text
	case !s.registered || s.quorum() == nil:
		return "it has no quorum"
	case s.now.Before(s.trialEnds):
		return "it is on trial"
	}
	return ""
}

func (s *server) upgrade(c *etcd, read *contents, entries []model.Server, turns restart.Turns, leader quorum.ID) {
	v := upgrade.View{Turns: turns, Members: s.probe(c), Leader: leader, Paused: read.spec.Paused}
	for _, e := range entries {
		report := release.Report{Running: e.Versions(), Unready: "it does not answer"}
		if other := s.callOwn(e.URL); other != nil {
			report = release.Report{Running: release.Versions{Quorate: other.running.version}, Staged: release.Versions{Quorate: read.version}}
			report.Unready, report.OnTrial = other.unready(), s.now.Before(other.trialEnds)
		}
		v.Servers = append(v.Servers, upgrade.Server{Node: e.Node, Target: read.version, Report: report})
	}
	step := v.Next()
	next, write := v.Record(step)
	var node string
	if step != nil {
		s.logf("%s upgrades: %s", s.node, step.Message)
		node = step.Restart
	}
	s.checkMajorityStays(c, node)
	s.later(partRollOut, func() {
		if !write || s.writeTurn(c, turns, func(r *restart.Records) { r.Upgrade, r.UpgradeRevision = next, int64(s.next()) }) {
			s.send(c, node, program{version: read.version})
		}
	})
}

func (s *server) rotate(c *etcd, read *contents, turns restart.Turns, leader quorum.ID) {
	v := rotation.View{Turns: turns, Want: read.ring.digest(), Members: s.probe(c), Leader: leader}
	reports := map[string]rotation.Report{}
	for _, e := range c.servers {
		if other := s.callOwn(e.URL); other != nil {
			reports[e.URL] = other.keysReport()
		}
	}
	v.Servers, _ = rotation.Awaited(s.list(c), reports, read.ring.without, v.Want)
	v.LeftOut = rotation.LeftOut(read.ring.without, v.Servers)
	step := v.Next()
	next, write := v.Record(step)
	s.logf("%s rotates to %s: %s", s.node, v.Want, step.Message)
	s.checkMajorityStays(c, step.Restart)
	s.later(partRollOut, func() {
		if write && !s.writeRotation(c, turns, next) {
			return
		}
		s.send(c, step.Restart, program{digest: v.Want})
		if step == (rotation.Step{}) && s.quorum() == c && c.ring.serial == read.ring.serial {
			s.write()
			s.commit(c, func(next *contents) {
				if next.ring.phasesLeft--; next.ring.phasesLeft > 0 {
					next.ring.serial = s.next()
				}
			})
		}
	})
}

func (s *server) keysReport() rotation.Report {
	return rotation.Report{Running: s.running.digest, Stored: s.disk.program.digest, Unready: s.unready()}
}

// catchUp stores the cluster's keys, and restarts the server if nobody else is going to.
func (s *server) catchUp() time.Duration {
	c := s.quorum()
	if c == nil || s.stopping {
		return 2 * time.Second
	}
	if digest := c.ring.digest(); digest != s.disk.program.digest {
		s.write()
		s.disk.program.digest = digest
	}
	if !rotation.Missed(rotation.Server{Node: s.node, Report: s.keysReport()}, c.ring.phasesLeft > 0, s.list(c)) {
		return 2 * time.Second
	}
	if _, hasMember := c.members.OfNode(s.node); !hasMember {
		s.beginRestart()
		return never
	}
	turns := s.catchUpClock.Observe(c.turns, s.now)
	s.later(partCatchUp, func() {
		next, may := rotation.MayCatchUp(s.node, turns, s.probe(c))
		if !may {
			return
		}
		s.checkMajorityStays(c, s.node)
		s.later(partCatchUp, func() {
			if s.writeRotation(c, turns, next) {
				s.logf("%s catches up", s.node)
				s.beginRestart()
			}
		})
	})
	return time.Second / 2
}

// writeTurn is turn.Write. It reports whether the server knows that it has worked.
func (s *server) writeTurn(c *etcd, read restart.Turns, change func(*restart.Records)) bool {
	if s.quorum() != c || c.turns != read.Records {
		return false
	}
	s.write()
	s.commit(c, func(next *contents) { change(&next.turns) })
	return !s.lossy || s.chance(70)
}

func (s *server) writeRotation(c *etcd, read restart.Turns, next restart.Rotation) bool {
	return s.writeTurn(c, read, func(r *restart.Records) { r.Rotation, r.RotationRevision = next, int64(s.next()) })
}

// send puts an order on its way to a Node's server, if one is named. It may arrive after its sender has gone.
func (s *server) send(c *etcd, node string, order program) {
	if node == "" {
		return
	}
	s.write()
	if to := s.callOwn(c.records.Servers[node].Value.URL); to != nil {
		if to.orders = append(to.orders, order); len(to.orders) == 1 && !to.stopping {
			to.due[partOrders] = s.now.Add(s.upTo(orderTime))
		}
	}
}

// takeOrders acts on those that have arrived, unless they have been carried out before.
func (s *server) takeOrders() time.Duration {
	if s.stopping {
		s.restartItself()
		return never
	}
	orders := s.orders
	s.orders = nil
	for _, order := range orders {
		switch {
		case order.version != "" && order.version != s.running.version:
			s.write()
			s.disk.program.version, s.trialEnds = order.version, s.now.Add(stopTime+trialTime)
		case order.digest == s.running.digest, order.digest != s.disk.program.digest:
			continue
		}
		s.beginRestart()
		break
	}
	return never
}

// beginRestart makes the server unready at once. Its member stops last, and is healthy until then.
func (s *server) beginRestart() {
	if s.stopping {
		return
	}
	s.logf("%s begins to restart", s.node)
	s.checkRestartsAlone()
	s.stopping, s.lastRestart = true, s.now
	s.due[partOrders] = s.now.Add(s.upTo(stopTime))
}

// setVersion edits EtcdCluster's spec.
func (s *server) setVersion(c *etcd, n int) {
	s.commit(c, func(next *contents) { next.version = versions[n%len(versions)] })
}

// beginRotation starts one of up to three phases, or has the present one go on without the servers that do not answer.
func (s *server) beginRotation(c *etcd, n int) {
	s.commit(c, func(next *contents) {
		if next.ring.phasesLeft == 0 {
			next.ring = ring{serial: s.next(), phasesLeft: 1 + n%3}
		}
		next.ring.without = nil
		for _, e := range next.servers {
			if s.at(e.URL, s.host, c.keys) == nil {
				next.ring.without = append(next.ring.without, e.Node)
			}
		}
	})
}

// missRotation has one or two servers come back after a rotation, at times just as an upgrade is asked for.
func (h *host) missRotation(n int) {
	h.stop()
	h.hosts[n%len(h.hosts)].stop()
	if s := h.serving(); s != nil {
		s.beginRotation(s.quorum(), 0)
		h.run(30 * time.Second)
	}
	if s := h.serving(); s != nil && n%2 == 0 {
		s.setVersion(s.quorum(), n)
	}
	h.startAll()
}

// await runs until a server is in some state, and returns it. It returns nil if none gets there in a while.
func (w *world) await(state func(*server) bool) *server {
	for range 200 {
		if s := w.find(state); s != nil {
			return s
		}
		w.run(50 * time.Millisecond)
	}
	return nil
}

// handOverAtOrder begins an upgrade, and makes a server the leader while its order to restart is on its way.
// At times the spec is set back just then. By chance alone, these hardly ever come so close.
func (s *server) handOverAtOrder(c *etcd, n int) {
	s.setVersion(c, n)
	s.run(time.Duration(n%4) * trialTime) // so that it is not always the first server's order
	told := s.await(func(s *server) bool { return len(s.orders) > 0 })
	if told == nil || told.quorum() != c {
		return
	}
	c.leadership = leadership{leader: told}
	if n%2 == 0 {
		told.setVersion(c, slices.Index(versions, told.running.version))
	}
}

// takeBack has a server stay unready on a new release, and sets the spec back. Another server may have stopped by then.
func (s *server) takeBack(c *etcd, n int) {
	s.setVersion(c, len(versions)-1)
	hung := s.await(func(s *server) bool { return !s.stopping && s.now.Before(s.trialEnds) && s.quorum() == c })
	if hung == nil {
		return
	}
	hung.trialEnds = s.now.Add(time.Minute)
	hung.setVersion(c, 0)
	if other := s.hosts[n%len(s.hosts)]; other != hung.host {
		other.stop()
	}
}
