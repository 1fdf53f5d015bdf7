package ownplan

import (
	"errors"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	retiredInterval = 2 * time.Second
	standbyInterval = 400 * time.Millisecond

	joiningText = "joining etcd"
	howToReturn = "serves through the other servers; to return, restart it (systemctl restart quorate)"
)

// joining is a join that is under way.
type joining struct {
	began time.Time
	// cluster is the one that this round asks. waitedIn is one in which the server was registered, and had to wait.
	cluster, waitedIn quorum.ID
	// former is the name of the member whose data is being moved aside.
	former string
}

func (j joining) active() bool { return !j.began.IsZero() }

func (d *decider) beginJoin() Action {
	// Always a new name: a member that an earlier run asked for may have acknowledged entries that this one lacks.
	d.asked = d.newName()
	d.join, d.data, d.round = joining{began: d.Now}, dataCheck{done: true}, round{began: d.Now}
	if d.Status.Phase == Standby {
		d.join.waitedIn = d.Cluster.ID
	} else {
		d.Status = Status{Phase: Joining, Text: joiningText}
	}
	return d.whileJoining()
}

// whileJoining asks for a learner, and once it has been granted makes room for it and starts it.
func (d *decider) whileJoining() Action {
	switch r := d.round; {
	case !r.registry.done:
		d.join.cluster = d.Cluster.ID
		return ReadRegistry{d.Cluster.ID}
	case errors.Is(r.registry.Err, ErrUnregistered), reasonOf(r.registry.Err) != "":
		return d.retryJoin(r.registry.Err)
	case r.registry.Err != nil:
		return d.retryJoin(errors.New("no quorum answers, trying " + d.others()))
	case !r.request.done:
		return Ask{quorum.Request{Want: quorum.WantJoin, Name: d.asked, PeerURL: d.config.PeerURL}}
	case r.request.Err != nil:
		return d.retryJoin(r.request.Err)
	case !r.quorum.done:
		if d.Status.Memberless() {
			d.Status = Status{Phase: Joining, Text: joiningText}
		}
		return ReadQuorum{}
	case r.quorum.Err != nil:
		return d.retryJoin(r.quorum.Err)
	}
	// The leader adds a Node's member only once any older one is gone, so the old data is no member's.
	switch {
	case d.Disk.Data && d.Disk.Name != d.asked:
		d.join.former = d.Disk.Name
		return MoveAside{}
	case d.Disk.Tombstone:
		return ClearRemoved{}
	case d.Disk.Name != d.asked:
		return SetName{d.asked}
	}
	return Start{Name: d.asked, Join: d.round.quorum.Members}
}

func (d *decider) retryJoin(err error) Action {
	waited := d.Now.Sub(d.join.began)
	switch reason := reasonOf(err); {
	case reason == quorum.NameTaken:
		// Waiting would be wrong: this server would displace the other at that one's next restart.
		return Fail{err}
	case reason == quorum.Retired:
		d.waitingFor(Retired, "%v", err)
		d.join.waitedIn = d.join.cluster
		return d.wait(retiredInterval)
	case reason == quorum.OnStandby:
		d.waitingFor(Standby, "%v", err)
		d.join.waitedIn = d.join.cluster
		return d.wait(standbyInterval)
	case errors.Is(err, ErrUnregistered) && d.join.waitedIn != 0 && d.join.waitedIn == d.join.cluster:
		// It keeps looking: a server that had no Node yet, and was out of reach, registers again.
		d.Status = Status{Phase: Removed, Text: "this server was removed with its Node and " + howToReturn, Retired: d.Status.Retired}
		return d.wait(retiredInterval)
	case reason == quorum.Dismissed:
		d.Status = Status{Phase: Removed, Text: "this standby was removed from etcd's reserve and " + howToReturn}
		d.warn("%v: %s", err, d.Status.Text)
		return StayOut{}
	case reason == "" && d.Status.Memberless(): // a missed answer changes nothing
	case waited > quietTime:
		d.waitingFor(Joining, "waiting to join: %v", err)
	}
	return d.wait(min(pollInterval, waited/4+10*time.Millisecond))
}
