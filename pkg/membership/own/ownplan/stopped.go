package ownplan

import (
	"fmt"
	"slices"
)

// afterStop finds out why a member has stopped. Unless a quorum says that it is gone, it is started again.
func (d *decider) afterStop(m Member) Action {
	superseded := d.Cluster.supersedes(m)
	switch quorum := d.round.quorum; {
	case !quorum.done:
		return ReadQuorum{}
	case !quorum.lacks(m.ID) && superseded:
		d.waitingFor(Joining, "the cluster has been reset; waiting for its new quorum, trying %s", d.others())
		return d.wait(pollInterval)
	case !quorum.lacks(m.ID):
		return d.restart(m)
	case superseded && !d.round.marked.done:
		return MarkSuperseded{}
	case !d.Disk.Tombstone:
		return MarkRemoved{}
	}
	d.stopped = nil
	d.afterRemoval(m, superseded, d.round.quorum.Result)
	return d.decide()
}

func (d *decider) restart(m Member) Action {
	d.stopped = nil
	if d.asked == "" && !d.voted { // it may have stopped because of its data
		d.data = dataCheck{}
	}
	if !m.Ready && m.Name == d.asked { // it was stopped for being slow to become ready
		return d.decide()
	}
	d.waitingFor(Starting, "member %s stopped, and no quorum confirms a removal; starting it again", m.Name)
	return d.wait(pollInterval)
}

// afterRemoval decides whether a server whose member is gone stays out, becomes a standby, or joins again.
func (d *decider) afterRemoval(m Member, superseded bool, read Result) {
	node, ledger := d.config.Node, read.Ledger
	_, asked := ledger.Removals[node]
	ordered := ledger.Ordered(node, m.ID)
	wasReady := m.Ready && !superseded && !slices.Contains(ledger.Evicted, m.ID)
	switch {
	case d.config.Leave:
		d.info("Member %s has left etcd, as --disable-etcd asks. This server serves the Kubernetes API through the other members.", m.Name)
		d.Status = disabled(m.Name)
	case superseded && d.Cluster.ResetEarlier:
		// The server heard of the reset late, but it was started after it. That counts as the operator's restart.
		d.info("Member %s belongs to the cluster as it was before the reset; joining again under a new name", m.Name)
		d.voted = false
	case slices.Contains(ledger.MadeStandby, m.ID) && !ordered:
		d.info("Member %s has left etcd, for the cluster's size or as it was replaced. This server is now a standby.", m.Name)
		d.voted = false
		d.Status = Status{Phase: Standby, Text: "standby; serving through the other servers"}
	case read.Outvoted == m.ID && !ordered && !asked && !superseded:
		d.info("The other server has won the witness, and has gone on without member %s; joining again under a new name", m.Name)
		d.voted = false
	case d.voted || wasReady || (m.Name == d.asked && ordered):
		remedy := "restart it with the same flags (systemctl restart quorate)"
		if ledger.Retires(node) {
			remedy = "run `quorate member allow " + node + "` and " + remedy
		}
		d.warn("Member %s was removed from etcd. This server stays up and serves the Kubernetes API through the other members. "+
			"To rejoin as a new member, %s.", m.Name, remedy)
		d.Status = Status{
			Phase: Removed, Name: m.Name, Retired: ledger.Retires(node),
			Text: fmt.Sprintf("etcd member %s was removed; serving through the other servers; to rejoin, %s", m.Name, remedy),
		}
	default:
		// The member was removed while this server was down, or was evicted as a learner.
		// This start counts as the operator's restart, so the server joins again.
		d.info("Member %s is no longer in the cluster; joining again under a new name", m.Name)
	}
}
