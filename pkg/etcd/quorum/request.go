package quorum

import (
	"cmp"
	"regexp"
)

// judge returns the step that serves r, or why there is none. Both are nil once r is met.
func (v View) judge(r Request) (*Step, *Refusal) {
	switch r.Want {
	case WantJoin:
		return v.join(r)
	case WantRetire:
		return v.retire(r.Node)
	case WantAllow:
		if v.Ledger.IsRetired(r.Node) {
			return &Step{Action: Allow, Name: r.Node}, nil
		}
		return nil, nil
	default:
	}
	m, listed := v.Members.ByID(r.ID)
	switch {
	case r.Want == WantRemove && !listed:
		return nil, nil
	case r.Want == WantRemove:
		return v.remove(m, r.Cause)
	case !listed:
		return nil, refuse(NotAMember, "%s is not a member", r.ID)
	case r.Want == WantVote && m.Learner:
		return unless(cmp.Or(checkPromotion(v.Members, m), v.checkContents()), Step{Action: Promote, ID: m.ID, Name: m.Name})
	case r.Want == WantAddress && m.PeerURL != r.PeerURL && m.Health != Silent:
		return nil, Copied(m)
	case r.Want == WantAddress && m.PeerURL != r.PeerURL:
		return v.move(m, r.PeerURL)
	}
	return nil, nil
}

var portOfURL = regexp.MustCompile(`:\d+$`)

// move gives a member a new address. The member list does not change size, and if the update commits there was a quorum.
func (v View) move(m Member, peerURL string) (*Step, *Refusal) {
	// Members may have swapped addresses, and etcd lists none twice. One that is no longer at its own waits at a port that nobody has.
	if old, taken := v.Members.Find(func(other Member) bool { return other.PeerURL == peerURL }); taken && old.Health == Silent {
		m, peerURL = old, portOfURL.ReplaceAllString(peerURL, "")+":0"
	}
	return unless(v.checkAddress(peerURL), Step{Action: UpdatePeer, ID: m.ID, Name: m.Name, PeerURL: peerURL})
}

func (v View) remove(m Member, cause Cause) (*Step, *Refusal) {
	refusal := checkRemoval(v.Members, m)
	if cause.Ordered() {
		refusal = cmp.Or(v.checkReplacement(m), refusal)
	}
	// Nobody has asked for this voter to go, and it may be the only sound one, or the one that breaks a tie.
	if cause == CauseResized && !m.Learner && m.Dependable() {
		refusal = cmp.Or(refusal, v.checkContents())
	} else if cause == CauseRepaired {
		refusal = cmp.Or(refusal, v.checkDifference())
	}
	return unless(refusal, Step{Action: Remove, ID: m.ID, Name: m.Name, Cause: cause})
}

func (v View) retire(node string) (*Step, *Refusal) {
	m, listed := v.Members.OfNode(node)
	switch {
	case listed:
		step, refusal := v.remove(m, CauseOperator)
		if step != nil {
			step.Retires = true
		}
		return step, refusal
	case !v.Ledger.IsRetired(node):
		return &Step{Action: Retire, Name: node}, nil
	}
	return nil, nil
}

func (v View) join(r Request) (*Step, *Refusal) {
	if _, ok := v.Members.ByName(r.Name); ok {
		return nil, nil
	}
	if node := NodeOf(r.Name); v.Ledger.IsRetired(node) {
		return nil, refuse(Retired, "Node %s is retired; `quorate member allow %s` lets it join again", node, node)
	}
	if v.Ledger.Removals[NodeOf(r.Name)].Standby == r.Name {
		return nil, refuse(Dismissed, "Node %s was annotated for removal", NodeOf(r.Name))
	}
	// A server that asks under a new name has lost the data of its old member.
	if old, ok := v.Members.OfNode(NodeOf(r.Name)); ok {
		if old.Health != Silent {
			return nil, refuse(NameTaken, "member %s is running under the node name %s; give this server another --node-name", old, old.Node())
		}
		return v.remove(old, CauseReplaced)
	}
	if refusal := v.checkAddress(r.PeerURL); refusal != nil {
		return nil, refusal
	}
	if v.Ledger.Size > 0 { // the leader picks among all who ask
		return nil, refuse(OnStandby, "standby: EtcdCluster's size is %d; serving through the other servers", v.Ledger.Size)
	}
	if node := NodeOf(r.Name); v.deleted(node) {
		return nil, refuse(nodeDeleted, "Node %s was deleted; its server can join once that has finished and it has been restarted", node)
	}
	return unless(cmp.Or(checkAdd(v.Members), v.checkContents()), Step{Action: AddLearner, Name: r.Name, PeerURL: r.PeerURL})
}

func (v View) checkAddress(peerURL string) *Refusal {
	if m, ok := v.Members.Find(func(m Member) bool { return m.PeerURL == peerURL }); ok {
		return refuse(AddressTaken, "member %s has the address %s; if it is gone for good, run `quorate member remove %s`", m, peerURL, m)
	}
	return nil
}

func unless(r *Refusal, s Step) (*Step, *Refusal) {
	if r != nil {
		return nil, r
	}
	return &s, nil
}
