package quorum

import (
	"cmp"
	"fmt"
	"slices"
)

// Declaration is what an operator has asked of the cluster's size.
type Declaration struct {
	// Size is the number of voters. With zero, every server gets a member.
	Size int `json:"size,omitempty"`
	// Paused stops growing, shrinking and repair.
	Paused bool `json:"paused,omitempty"`
}

// A Standby is a server that keeps asking for a member.
type Standby struct {
	// Name and PeerURL are those of the member that it asks for.
	Name, PeerURL string
	// Steady is set once it has asked without a break for long enough to rely on it.
	Steady bool
}

// Node returns the name of the standby's Node.
func (s Standby) Node() string { return NodeOf(s.Name) }

func (v View) automatic() bool { return v.Ledger.Size > 0 && !v.Ledger.Paused }

// listening reports whether there may be standbys that a new leader has not heard yet.
func (v View) listening() bool { return v.NewLeader && v.Memberless > len(v.Standbys) }

// staying returns the members that nobody has asked to remove.
func (v View) staying() Members {
	return v.Members.Filter(func(m Member) bool { return !v.wantedGone(m) })
}

// Available returns the standbys that may be given a member, the best first:
// one that has not failed lately, in the zone with the fewest voters.
func (v View) Available() []Standby {
	if v.Ledger.Size == 0 {
		return nil
	}
	standbys := slices.DeleteFunc(slices.Clone(v.Standbys), func(s Standby) bool {
		_, hasMember := v.Members.OfNode(s.Node())
		return hasMember || v.deleted(s.Node()) || v.Ledger.IsRetired(s.Node()) ||
			v.Ledger.Removals[s.Node()].Standby == s.Name || v.checkAddress(s.PeerURL) != nil
	})
	slices.SortFunc(standbys, func(a, b Standby) int {
		return cmp.Or(
			cmp.Compare(slices.Index(v.Ledger.Failed, a.Node()), slices.Index(v.Ledger.Failed, b.Node())),
			trueFirst(a.Steady && v.Ledger.Repairing, b.Steady && v.Ledger.Repairing),
			cmp.Compare(v.crowd(a.Node()), v.crowd(b.Node())),
			trueFirst(a.Steady, b.Steady), cmp.Compare(a.Name, b.Name))
	})
	return standbys
}

func trueFirst(a, b bool) int {
	order := map[bool]int{false: 1}
	return cmp.Compare(order[a], order[b])
}

// standby returns the member name that a Node's server asks for, if it is available.
func (v View) standby(node string) (name string, ok bool) {
	for _, s := range v.Available() {
		if s.Node() == node {
			return s.Name, true
		}
	}
	return "", false
}

// failed reports whether a Node's last learner stalled, and its server has not been a steady standby since.
func (v View) failed(node string) bool {
	return slices.Contains(v.Ledger.Failed, node) && !slices.ContainsFunc(v.Standbys, func(s Standby) bool { return s.Node() == node && s.Steady })
}

// crowd counts the members that are staying in a Node's zone.
func (v View) crowd(node string) int {
	own, _ := v.node(node)
	return len(v.staying().Filter(func(m Member) bool {
		n, _ := v.node(m.Node())
		return n.Zone == own.Zone
	}))
}

// sizing returns the step towards the declared size, or why there can be none yet.
func (v View) sizing() (*Step, *Refusal) {
	if !v.automatic() {
		return nil, nil
	}
	staying, standbys := v.staying(), v.Available()
	if len(staying) > v.Ledger.Size {
		// The surplus may be a standby that took the place of a member whose request is not known here yet.
		if !v.NodesKnown || v.NewLeader {
			return nil, nil
		}
		return v.remove(v.surplus(staying), CauseResized)
	}
	full, blocked := len(staying) == v.Ledger.Size, checkAdd(v.Members)
	// The last replacement has finished only once the cluster is full again, or cannot be.
	if dead, ok := v.overdue(); ok && (blocked == nil || blocked.Reason == DeadMember) && (full || blocked != nil) &&
		slices.ContainsFunc(standbys, func(s Standby) bool { return s.Steady }) {
		return v.remove(dead, CauseRepaired)
	}
	if full || len(standbys) == 0 || v.listening() {
		return nil, nil
	}
	return unless(cmp.Or(blocked, v.checkContents()), Step{Action: AddLearner, Name: standbys[0].Name, PeerURL: standbys[0].PeerURL, Forgives: standbys[0].Steady})
}

// surplus picks the member to drop: a learner, an unhealthy one, one of a crowded zone, and never the leader.
func (v View) surplus(staying Members) Member {
	return slices.MinFunc(staying.Without(v.Leader), func(a, b Member) int {
		return cmp.Or(trueFirst(a.Learner, b.Learner), trueFirst(a.Health == Silent, b.Health == Silent), trueFirst(!a.Dependable(), !b.Dependable()),
			cmp.Compare(v.crowd(b.Node()), v.crowd(a.Node())), cmp.Compare(b.Name, a.Name))
	})
}

// overdue finds a voter that is due for replacement.
func (v View) overdue() (Member, bool) {
	return v.staying().Voters().Find(func(m Member) bool {
		n, _ := v.node(m.Node())
		return v.NodesKnown && m.NotReady && m.Health == Silent && !n.Maintenance
	})
}

// checkReplacement holds a healthy voter's removal back while a standby can take its place first.
func (v View) checkReplacement(m Member) *Refusal {
	staying := v.staying().Without(m.ID)
	if !v.automatic() || m.Learner || !m.Dependable() || len(staying.Voters()) >= v.Ledger.Size || v.checkDifference() != nil {
		return nil //nolint:nilerr // no standby may join while the contents differ, so there is none to wait for
	}
	var next string
	if learner, ok := staying.Find(func(m Member) bool { return m.Learner }); ok {
		next = learner.Node()
	} else if standbys := v.Available(); len(standbys) > 0 && checkAdd(v.Members) == nil {
		next = standbys[0].Node()
	} else if v.listening() {
		return refuse(Replacing, "the new leader is listening for a standby to take the place of %s; this proceeds by itself", m)
	}
	if next == "" || v.failed(next) {
		return nil
	}
	return refuse(Replacing, "standby %s joins first, to take the place of %s; this proceeds by itself", next, m)
}

// Progress says how far the cluster is from its declared size. It is nil once that is met.
func (v View) Progress() *Refusal {
	size, voters := v.Ledger.Size, len(v.Members.Voters())
	learner, joining := v.Members.Find(func(m Member) bool { return m.Learner })
	step, blocked := v.sizing()
	if size == 0 || (voters == size && !joining && step == nil) {
		return nil
	}
	say := func(reason Reason, format string, args ...any) *Refusal {
		return refuse(reason, "%d of %d voters; %s", voters, size, fmt.Sprintf(format, args...))
	}
	const check = "check that port 2380 is open to it, and its log"
	switch standbys := v.Available(); {
	case v.Ledger.Paused:
		return say(Paused, "spec.paused is set")
	case joining && learner.Unreachable:
		return say(Blocked, "%s cannot be reached at %s; %s", learner.Node(), learner.PeerURL, check)
	case joining && v.failed(learner.Node()):
		return say(Blocked, "%s stalled when it last tried to join; %s", learner.Node(), check)
	case joining:
		return say(Resizing, "%s is joining", learner.Node())
	case blocked != nil && blocked.Reason == Comparing:
		return say(Resizing, "%s", blocked.Message)
	case blocked != nil:
		return say(Blocked, "%s", blocked.Message)
	case step != nil && step.Action == AddLearner && v.failed(NodeOf(step.Name)):
		return say(Blocked, "%s stalled when it last tried to join; %s", NodeOf(step.Name), check)
	case step != nil:
		return say(Resizing, "next: %s", step)
	case voters < size && len(standbys) == 0:
		return say(MissingServers, "servers missing: %d; start or join more", size-voters)
	}
	return say(Resizing, "waiting for a removal")
}
