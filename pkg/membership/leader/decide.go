package leader

import (
	"fmt"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// readNode reads a Node from the API. exists is false for one that is gone.
type readNode func(name string) (node quorum.Node, exists bool, err error)

// decide returns a plan whose step, if it rests on a Node, rests on that Node
// as it is now and not as the cache has it.
func decide(view quorum.View, read readNode) quorum.Plan {
	fresh := map[string]bool{}
	for {
		plan := quorum.Decide(view)
		if plan.Step == nil || plan.Step.Node == "" || fresh[plan.Step.Node] {
			return plan
		}
		name := plan.Step.Node
		fresh[name] = true
		view.Nodes = slices.DeleteFunc(slices.Clone(view.Nodes), func(n quorum.Node) bool { return n.Name == name })
		if node, exists, err := read(name); err != nil {
			// Without the API no Node's word counts, but joins go on.
			view.Nodes, view.NodesKnown = nil, false
		} else if exists {
			view.Nodes = append(view.Nodes, node)
		}
	}
}

// completes returns the step that people should hear of once step has been taken, if any.
func completes(ledger quorum.Ledger, step quorum.Step) *quorum.Step {
	switch step.Action {
	case quorum.Settle:
		return ledger.InFlight
	case quorum.HandOver, quorum.Retire, quorum.Allow:
		return &step
	default:
		return nil
	}
}

// declinedLife is how long a declined change explains a delay. The leader tries again well within it.
const declinedLife = 2 * time.Second

// declined is the change that etcd last turned down.
type declined struct {
	step quorum.Step
	at   time.Time
}

// refusal explains the delay of a Node's request, if etcd has just declined its change.
func (d declined) refusal(node string, now time.Time) *quorum.Refusal {
	if now.Sub(d.at) > declinedLife || d.step.Node != node {
		return nil
	}
	return &quorum.Refusal{
		Reason:  quorum.Settling,
		Message: fmt.Sprintf("etcd will not %s until its voters have been connected to each other for 5 s; this proceeds by itself", d.step),
	}
}

// A spaceAction is one thing towards smaller databases.
type spaceAction int

const (
	doNothing spaceAction = iota
	// handOverFirst is for a leader that is due itself. The next leader finds the same member due.
	handOverFirst
	defragmentMember
	clearAlarm
	// keepAlarm is for a member whose live data fills its quota.
	keepAlarm
)

// space is the state of the members' databases.
type space struct {
	storage []quorum.Storage
	leader  quorum.ID
	// alarm is set under a NOSPACE alarm, and compacted if history has just been dropped because of it.
	alarm, compacted bool
}

// next returns what to do, and the member that is the reason.
func (s space) next() (spaceAction, quorum.Storage) {
	var members quorum.Members
	for _, m := range s.storage {
		members = append(members, m.Member)
	}
	_, canHandOver := quorum.Successor(members, s.leader)
	due, isDue := s.due()
	cramped := slices.IndexFunc(s.storage, isCramped)
	switch {
	case isDue && due.ID == s.leader && canHandOver:
		return handOverFirst, due
	case isDue:
		return defragmentMember, due
	case s.alarm && cramped >= 0:
		return keepAlarm, s.storage[cramped]
	case s.alarm:
		return clearAlarm, quorum.Storage{}
	}
	return doNothing, quorum.Storage{}
}

// due returns the member to defragment.
func (s space) due() (quorum.Storage, bool) {
	next, pays := quorum.NextDefrag(s.storage, s.leader, s.alarm)
	for _, m := range s.storage {
		// Every count may be out of date after a compaction. One member is defragmented to find out.
		findsOut := !pays && s.compacted && isCramped(m) && (m.ID != s.leader || len(s.storage) == 1)
		if findsOut || (pays && m.ID == next.ID) {
			return m, true
		}
	}
	return quorum.Storage{}, false
}

func isCramped(s quorum.Storage) bool { return s.Dependable() && s.Cramped() }

// hasSoundSuccessor reports whether an impaired leader has a voter to hand over to that is not impaired too.
func hasSoundSuccessor(members quorum.Members, leader quorum.ID) bool {
	to, ok := quorum.Successor(members, leader)
	return ok && !to.Impaired
}
