package ownplan

import (
	"fmt"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// readyTimeout is how long a learner that has caught up may take to become ready. One that was
	// sent a database can lose its first proposal, and would wait 7 s to repeat it. Starting it again
	// is far quicker. The timeout doubles with each start.
	readyTimeout = 500 * time.Millisecond
	// readyTrips is how many round trips are added to that. Connecting to the peers and proposing take about ten.
	readyTrips      = 20
	learnerInterval = 10 * time.Millisecond
)

// running is what is remembered of the member since its Start.
type running struct {
	// behindAt is when it was last seen not to have caught up.
	behindAt time.Time
	// voter is set once it has been marked as one.
	voter bool
}

// whileRunning stays with a member until it stops, or is known to be gone.
func (d *decider) whileRunning(m Member) Action {
	switch {
	case m.Stopped, d.Cluster.supersedes(m):
		return d.stop(m)
	case !d.Cluster.Checked:
		d.run.behindAt = d.Now
		return d.wait(pollInterval)
	case m.Ready && d.config.Founding:
		return MarkFounded{}
	}
	self, listsItself := m.Listed.ByID(m.ID)
	_, known := d.Cluster.Members.ByID(m.ID)
	// Its raft runs on until a quorum without it has applied the removal.
	if (m.Ready && !listsItself) || (d.Cluster.Serving && !known) {
		if !d.round.quorum.done {
			return ReadQuorum{}
		} else if d.round.quorum.lacks(m.ID) {
			return d.stop(m)
		}
	}
	switch {
	case !m.Ready:
		return d.untilReady(m)
	case !listsItself:
		return d.wait(pollInterval)
	}
	return d.serve(m, self)
}

func (d *decider) stop(m Member) Action {
	d.stopped = &m
	return Stop{}
}

func (d *decider) untilReady(m Member) Action {
	listed, known := d.Cluster.Members.ByID(m.ID)
	joined := m.Name == d.asked
	switch {
	case known && listed.PeerURL != d.config.PeerURL && !d.round.request.done:
		// The leader sends a database to the listed address, so this cannot wait for readiness.
		return Ask{quorum.Request{Want: quorum.WantAddress, ID: m.ID, PeerURL: d.config.PeerURL}}
	case (listed.Learner || joined) && !d.round.report.done:
		return Report{}
	case !m.CaughtUp || !joined:
		d.run.behindAt = d.Now
	case d.Now.Sub(d.run.behindAt) > min((readyTimeout+readyTrips*m.RoundTrip)<<min(d.starts-1, 7), time.Minute):
		return d.stop(m)
	}
	if d.Now.Sub(m.Started) > 3*quietTime {
		d.waitingFor(Starting, "member %s is waiting for a quorum and catching up, trying %s", m.Name, d.others())
	}
	return d.wait(pollInterval / 2)
}

// serve makes the requests that a ready member has of the leader.
func (d *decider) serve(m Member, self quorum.Member) Action {
	phase, interval := Voter, pollInterval
	if self.Learner {
		phase, interval = Learner, learnerInterval
	} else if !d.run.voter {
		if !d.round.marked.done {
			return MarkServed{}
		}
		if !d.voted || d.Status.Phase != Voter {
			d.info("Member %s (ID %s) is an etcd voter", m.Name, m.ID)
		}
		d.run.voter, d.voted = true, true
	}
	request, wanted := d.want(self)
	if !wanted || d.Status.Phase != phase || d.Status.Name != m.Name {
		d.Status = Status{Phase: phase, Name: m.Name, Text: fmt.Sprintf("etcd member %s (%s)", m.Name, phase)}
	}
	switch err := d.round.request.Err; {
	case wanted && !d.round.request.done:
		return Ask{request}
	case !wanted || err == nil:
	case reasonOf(err) == quorum.NameTaken:
		return Fail{err}
	case self.Learner && !d.round.report.done:
		return Report{}
	case d.Now.Sub(m.Started) > quietTime:
		d.waitingFor(phase, "member %s is waiting for the leader (%s): %v", m.Name, request.Want, err)
		return Wait{d.round.began.Add(pollInterval)}
	}
	return d.wait(interval)
}

// want returns what the member has to ask of the leader, if anything.
func (d *decider) want(self quorum.Member) (quorum.Request, bool) {
	switch {
	case d.config.Leave:
		return quorum.Request{Want: quorum.WantRemove, ID: self.ID, Cause: quorum.CauseDisabled}, true
	case self.PeerURL != d.config.PeerURL:
		return quorum.Request{Want: quorum.WantAddress, ID: self.ID, PeerURL: d.config.PeerURL}, true
	case self.Learner:
		return quorum.Request{Want: quorum.WantVote, ID: self.ID}, true
	}
	return quorum.Request{}, false
}
