package ownplan

import (
	"fmt"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// quorumTimeout gives the other servers time to come up after a power cut.
const quorumTimeout = 10 * time.Second

// dataCheck is what is known of the member's log and database.
type dataCheck struct {
	done bool
	// damage is why they are corrupt, which has been known since found.
	damage error
	found  time.Time
	// replaceable is set once a quorum has answered without them.
	replaceable bool
}

// beforeStart decides whether the member on disk is to run, or to be replaced.
func (d *decider) beforeStart() Action {
	switch {
	case !d.Disk.Log && d.config.Founding:
		return d.resume()
	case !d.Disk.Log:
		return d.replace()
	case d.Disk.Tombstone && d.Disk.Name != "":
		return d.confirmRemoval()
	case d.data.replaceable:
		return d.replace()
	case d.data.damage != nil:
		return d.awaitOthers()
	case !d.data.done:
		return d.check()
	}
	return d.resume()
}

func (d *decider) resume() Action {
	switch {
	case d.Disk.Tombstone:
		return ClearRemoved{}
	case d.Disk.Name == "":
		return SetName{d.newName()}
	}
	return Start{Name: d.Disk.Name}
}

// confirmRemoval has a quorum say whether a member that is marked as removed is really gone.
func (d *decider) confirmRemoval() Action {
	reply := d.round.quorum
	_, listed := reply.Members.ByName(d.Disk.Name)
	switch {
	case d.config.Leave:
		d.Status = disabled(d.Disk.Name)
		return StayOut{}
	case !reply.done:
		return ReadQuorum{}
	case reply.Err != nil:
		d.waitingFor(Joining, "member %s is marked as removed (%s); waiting for a quorum to confirm that, trying %s",
			d.Disk.Name, d.config.Tombstone, d.others())
		return d.wait(pollInterval)
	case listed:
		return ClearRemoved{}
	}
	return d.beginJoin()
}

// check refuses to run a member that is running at its old address, as two logs that
// vote as one could lose acknowledged writes. It then has the data checked.
func (d *decider) check() Action {
	if listed, ok := d.Cluster.Members.ByName(d.Disk.Name); ok && listed.PeerURL != d.config.PeerURL {
		if !d.round.probe.done {
			return Probe{listed}
		} else if d.round.probe.Yes {
			return Fail{quorum.Copied(listed)}
		}
	}
	return CheckData{}
}

func (d *decider) takeDataCheck() Action {
	if corrupt := d.Last.Yes; d.Last.Err != nil && !corrupt {
		return Fail{d.Last.Err}
	}
	d.data = dataCheck{done: true, damage: d.Last.Err, found: d.Now}
	return nil
}

// awaitOthers gives up corrupt data only if the others have a quorum. If they have none, it may be the best copy left.
func (d *decider) awaitOthers() Action {
	switch reply := d.round.quorum; {
	case reply.done && reply.Err == nil:
		d.warn("The member's data in %s is %v. The other members have a quorum, so this server moves it aside and joins again.",
			d.config.Folder, d.data.damage)
		d.data.replaceable = true
		return d.replace()
	case len(d.Cluster.Members) <= 1 && len(d.Cluster.Others) == 0, d.Now.Sub(d.data.found) > quorumTimeout:
		return Fail{fmt.Errorf("the member's data in %s is %w, and no other members have a quorum, so it was left as it is; "+
			"start the other servers and then this one, or run `quorate server --cluster-reset` on one whose data is sound, "+
			"or restore a snapshot", d.config.Folder, d.data.damage)}
	case !reply.done:
		return ReadQuorum{}
	}
	return d.wait(pollInterval)
}

// replace is for a server whose member cannot run. It joins afresh, or with --disable-etcd has that member removed.
func (d *decider) replace() Action {
	if !d.config.Leave {
		return d.beginJoin()
	}
	if !d.round.quorum.done {
		return ReadQuorum{}
	}
	err := d.round.quorum.Err
	if old, listed := d.round.quorum.Members.OfNode(d.config.Node); err == nil && listed {
		if !d.round.request.done {
			return Ask{quorum.Request{Want: quorum.WantRemove, ID: old.ID, Cause: quorum.CauseDisabled}}
		}
		err = d.round.request.Err
	}
	switch {
	case err != nil:
		d.waitingFor(Starting, "member %s is waiting to be removed: %v", d.Disk.Name, err)
		return d.wait(pollInterval)
	case !d.Disk.Tombstone:
		return MarkRemoved{}
	}
	d.Status = disabled(d.Disk.Name)
	return StayOut{}
}
