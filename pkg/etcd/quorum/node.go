package quorum

import (
	"cmp"
	"slices"
)

// Phase says where a Node stands, and so what it should show.
type Phase string

// The phases of a Node.
const (
	// Idle Nodes ask for nothing.
	Idle Phase = "Idle"
	// Underway Nodes have a request that is being served; they stay as they are.
	Underway Phase = "Underway"
	// Waiting Nodes have a request that cannot be served as it stands.
	Waiting Phase = "Waiting"
	// Refused Nodes asked for the last voter; the request is withdrawn for them.
	Refused Phase = "Refused"
	// Gone Nodes have had their member removed.
	Gone Phase = "Gone"
	// Rejoined Nodes have a new voter, are standbys again, or have been through a reset; the traces of the removal are cleared.
	Rejoined Phase = "Rejoined"
	// Released Nodes are being deleted, and need be held no longer.
	Released Phase = "Released"
)

// Outcome is what a Node should show.
type Outcome struct {
	Phase Phase
	// Refusal is set for Waiting and Refused, and for a Released Node whose member stays.
	Refusal *Refusal
	// Removal is set for Gone.
	Removal Removal
}

// Outcome returns what n should show. n may be newer than the view's copy.
func (v View) Outcome(n Node) Outcome {
	m, hasMember := v.Members.OfNode(n.Name)
	if s := v.Ledger.InFlight; s != nil && s.Action == Remove && NodeOf(s.Name) == n.Name {
		if !s.tookEffect(v.Members) || n.Deleting {
			return Outcome{Phase: Underway}
		}
		// Any leader would settle it the same way, so the Node need not wait for that write.
		v.Ledger = v.Ledger.With(Step{Action: Settle})
	}
	removal, served := v.removal(n)
	_, standby := v.standby(n.Name)
	switch {
	case n.Deleting && !hasMember && v.mayGetMember(n):
		return Outcome{Phase: Underway}
	case n.Deleting && (!hasMember || !v.asks(n)):
		return Outcome{Phase: Released}
	case v.afterReset() && v.stale(n):
		return Outcome{Phase: Rejoined}
	case v.asks(n):
		if !hasMember {
			return Outcome{Phase: Underway}
		}
		return pending(n, cmp.Or(v.checkReplacement(m), checkRemoval(v.Members, m)))
	case served && removal.Reported && (standby || (hasMember && !m.Learner)):
		return Outcome{Phase: Rejoined}
	case served:
		return Outcome{Phase: Gone, Removal: removal}
	case n.Cancelled():
		return Outcome{Phase: Idle}
	case !n.Annotated():
		return Outcome{Phase: Waiting, Refusal: refuse(InvalidValue, "the remove annotation is %.40q, so nothing was removed; set it to true or false", n.Remove)}
	default:
		return Outcome{Phase: Waiting, Refusal: refuse(NotAnEtcdNode, "this Node lacks the etcd role label, so nothing was removed; annotate the Node of a server that runs etcd")}
	}
}

// mayGetMember reports whether a learner may be on its way to a Node that is being deleted:
// one is in flight, or is being decided from this view, which is from before the deletion.
func (v View) mayGetMember(n Node) bool {
	if s := v.Ledger.InFlight; s != nil && s.Action == AddLearner && NodeOf(s.Name) == n.Name {
		return true
	}
	observed, known := v.node(n.Name)
	return known && !observed.Deleting
}

func pending(n Node, r *Refusal) Outcome {
	switch {
	case r == nil:
		return Outcome{Phase: Underway}
	case r.Reason != LastVoter:
		return Outcome{Phase: Waiting, Refusal: r}
	case n.Deleting:
		return Outcome{Phase: Released, Refusal: r}
	default:
		return Outcome{Phase: Refused, Refusal: r}
	}
}

// asks reports whether n has a request that has not been served.
func (v View) asks(n Node) bool {
	r, served := v.removal(n)
	if n.Deleting {
		// An earlier removal by annotation does not answer a deletion: the server may be back.
		return n.Etcd && (!served || r.Cause != CauseNodeDeleted)
	}
	return n.Etcd && n.Annotated() && !served && !v.afterReset()
}

// afterReset reports whether annotations may date from before a reset.
func (v View) afterReset() bool {
	return v.Ledger.Reset || (v.Ledger.Cluster != 0 && v.Ledger.Cluster != v.Cluster)
}

// removal returns the record that answers n's request, if there is one. A
// record stops applying when the Node is another, or has been reset after a rejoin.
func (v View) removal(n Node) (Removal, bool) {
	r, ok := v.Ledger.Removals[n.Name]
	if !ok || (r.NodeUID != "" && r.NodeUID != n.UID) {
		return Removal{}, false
	}
	_, rejoined := v.Members.OfNode(n.Name)
	// Not by Available, which weighs the Nodes' requests and so would lead back here.
	standby := v.Ledger.Size > 0 && slices.ContainsFunc(v.Standbys, func(s Standby) bool { return s.Node() == n.Name && s.Name != r.Standby })
	if (rejoined || standby) && r.Reported && n.RemovedName != r.Name {
		return Removal{}, false
	}
	return r, true
}

// stale reports whether n asks for a removal, or shows one, that the ledger knows nothing of.
func (v View) stale(n Node) bool {
	_, served := v.removal(n)
	return !served && !n.Deleting && (n.Annotated() || n.RemovedName != "")
}
