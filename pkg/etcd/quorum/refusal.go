package quorum

import "fmt"

// Reason says in one word how a request stands. It appears in conditions and Events.
type Reason string

// Removed is the reason for a request that has been served.
const Removed Reason = "Removed"

// Reasons for which a request waits, and proceeds by itself later.
const (
	NoQuorum        Reason = "NoQuorum"
	WouldLoseQuorum Reason = "WouldLoseQuorum"
	// Settling means that etcd itself declined, as it does for five seconds after a voter connects.
	Settling        Reason = "Settling"
	DeadMember      Reason = "DeadMember"
	LearnerBusy     Reason = "LearnerBusy"
	LearnerNotReady Reason = "LearnerNotReady"
	AddressTaken    Reason = "AddressTaken"
	NameTaken       Reason = "NameTaken"
	Retired         Reason = "Retired"
	Comparing       Reason = "Comparing"
	ContentsDiffer  Reason = "ContentsDiffer"
	nodeDeleted     Reason = "NodeDeleted"
	// OnStandby answers a server that waits for a member, and Replacing a removal that waits for its successor.
	OnStandby Reason = "Standby"
	Replacing Reason = "Replacing"
)

// Reasons for which a cluster is not at its declared size.
const (
	Resizing       Reason = "Resizing"
	Blocked        Reason = "Blocked"
	MissingServers Reason = "MissingServers"
	Paused         Reason = "Paused"
)

// Reasons for which a request is refused for good.
const (
	LastVoter     Reason = "LastVoter"
	InvalidValue  Reason = "InvalidValue"
	NotAnEtcdNode Reason = "NotAnEtcdNode"
	NotAMember    Reason = "NotAMember"
	// Dismissed answers a standby whose Node was annotated.
	Dismissed Reason = "Dismissed"
)

// A Refusal says why a request is not being served, and what to do about it.
type Refusal struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

func (r *Refusal) Error() string { return r.Message }

func refuse(reason Reason, format string, args ...any) *Refusal {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// undependable names the voters that cannot be counted on.
func undependable(ms Members) string {
	return list(ms.Voters().Filter(func(m Member) bool { return !m.Dependable() }))
}

func dependableVoters(ms Members) int { return len(ms.Voters().Filter(Member.Dependable)) }

// checkQuorum refuses any change unless a majority is healthy now: the change itself has to commit.
func checkQuorum(ms Members) *Refusal {
	if ms.Tolerance() >= 0 {
		return nil
	}
	return refuse(NoQuorum, "fewer than %d of the %d voters are healthy; bring back %s",
		Majority(len(ms.Voters())), len(ms.Voters()), undependable(ms))
}

// checkRemoval refuses unless a majority is healthy now and will be without m.
func checkRemoval(ms Members, m Member) *Refusal {
	if !m.Learner && len(ms.Voters()) == 1 {
		return refuse(LastVoter, "member %s is the last voter, and holds the only copy of the cluster; join another server first", m)
	}
	if r := checkQuorum(ms); r != nil || m.Learner {
		return r
	}
	rest := ms.Without(m.ID)
	if up, voters := dependableVoters(rest), len(rest.Voters()); up < Majority(voters) {
		return refuse(WouldLoseQuorum, "without member %s only %d of %d voters would be healthy, and quorum needs %d; bring back or remove %s first",
			m, up, voters, Majority(voters), undependable(rest))
	}
	return nil
}

// checkAdd mirrors etcd, which takes even a learner only if the healthy voters
// would be a majority of the larger cluster.
func checkAdd(ms Members) *Refusal {
	if r := checkQuorum(ms); r != nil {
		return r
	}
	if learner, ok := ms.Find(func(m Member) bool { return m.Learner }); ok {
		return refuse(LearnerBusy, "member %s is still joining, and etcd takes one learner at a time", learner)
	}
	if voters := len(ms.Voters()); voters > 1 && dependableVoters(ms) < Majority(voters+1) {
		dead, _ := ms.Voters().Find(func(m Member) bool { return !m.Dependable() })
		return refuse(DeadMember, "etcd takes no new member while %s is down; start that server, or run `quorate member remove %s`", dead, dead)
	}
	return nil
}

// checkPromotion insists on a live learner, which etcd does not: promoting a
// dead one would cost a cluster of one its quorum.
func checkPromotion(ms Members, m Member) *Refusal {
	if r := checkQuorum(ms); r != nil {
		return r
	}
	if m.Unreachable {
		return refuse(LearnerNotReady, "the leader cannot reach learner %s at %s; open that port", m, m.PeerURL)
	}
	if !m.Dependable() {
		return refuse(LearnerNotReady, "learner %s has not caught up yet", m)
	}
	if dependableVoters(ms)+1 < Majority(len(ms.Voters())+1) {
		return refuse(WouldLoseQuorum, "with %s as a voter too few would be healthy; bring back or remove %s first", m, undependable(ms))
	}
	return nil
}

// Copied refuses a second run of a member that answers at its own address.
func Copied(m Member) *Refusal {
	return refuse(NameTaken, "member %s is running at %s, so this data dir is a copy of that server's; join with another --data-dir and --node-name", m, m.PeerURL)
}
