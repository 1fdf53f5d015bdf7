package quorum

import (
	"fmt"
	"maps"
	"slices"
)

// Ledger is the leaders' shared memory. It lives under one etcd key and changes
// by compare-and-swap, so any leader can finish what another began.
type Ledger struct {
	// Cluster is the cluster that wrote the ledger. After a reset it is another.
	Cluster ID `json:"cluster"`
	// Reset is set from a reset until the requests made before it have been withdrawn.
	Reset bool `json:"reset,omitempty"`
	// Retired lists the Nodes that may not join.
	Retired []string `json:"retired,omitempty"`
	// Evicted lists the last few learners that were dropped. Their servers may try again unasked.
	Evicted []ID `json:"evicted,omitempty"`
	// Declaration is EtcdCluster's, copied here so that joins need no Kubernetes API.
	Declaration
	// MadeStandby lists the last few members whose servers were made standbys, for the size or for a repair.
	MadeStandby []ID `json:"benched,omitempty"`
	// Repairing is set from the removal of a dead voter until the next promotion.
	Repairing bool `json:"repairing,omitempty"`
	// Failed lists the Nodes whose last learner stalled, the latest last.
	Failed []string `json:"failed,omitempty"`
	// InFlight is the change that may have been proposed and is not yet settled.
	InFlight *Step `json:"inFlight,omitempty"`
	// Removals holds, by Node name, each ordered removal whose server has not
	// come back. It keeps an old request from hitting that Node's next member.
	Removals map[string]Removal `json:"removals,omitempty"`
}

const idsKept = 16

func remember(ids []ID, id ID) []ID { return append([]ID{id}, ids[:min(len(ids), idsKept-1)]...) }

func without(nodes []string, node string) []string {
	return slices.DeleteFunc(slices.Clone(nodes), func(other string) bool { return other == node })
}

// Removal records that a Node's request has been served.
type Removal struct {
	NodeUID string `json:"nodeUID,omitempty"`
	ID      ID     `json:"id"`
	Name    string `json:"name"`
	Cause   Cause  `json:"cause"`
	// Reported is set once the Node has been seen to show the removal. From then
	// on, a Node that no longer shows it has been reset.
	Reported bool `json:"reported,omitempty"`
	// Standby is the member name that the server asked for, if it was a standby. It asks for another after a restart.
	Standby string `json:"standby,omitempty"`
}

// Action is the kind of a Step.
type Action string

// The actions that change the member list.
const (
	AddLearner Action = "AddLearner"
	Promote    Action = "Promote"
	UpdatePeer Action = "UpdatePeer"
	Remove     Action = "Remove"
)

// HandOver passes leadership to the step's member.
const HandOver Action = "HandOver"

// The actions that change only the ledger.
const (
	// Settle closes the step in flight, which took effect.
	Settle Action = "Settle"
	// Abandon closes the step in flight, which did not.
	Abandon Action = "Abandon"
	// Acknowledge records a removal for a Node that asks but has no member.
	Acknowledge Action = "Acknowledge"
	// MarkReported notes that a Node shows its removal.
	MarkReported Action = "MarkReported"
	// Forget drops a removal whose Node has been reset or deleted.
	Forget Action = "Forget"
	// Retire bars a Node that has no member, and Allow lifts the bar.
	Retire Action = "Retire"
	Allow  Action = "Allow"
	// Adopt makes the ledger that of the cluster with the step's ID.
	Adopt Action = "Adopt"
	// Declare copies the step's Declaration into the ledger.
	Declare Action = "Declare"
	// EndReset notes that no request from before the reset is left.
	EndReset Action = "EndReset"
)

// A Step is one thing for the leader to do.
type Step struct {
	Action  Action `json:"action"`
	ID      ID     `json:"id,omitempty"`
	Name    string `json:"name,omitempty"`
	PeerURL string `json:"peerURL,omitempty"`
	Cause   Cause  `json:"cause,omitempty"`
	NodeUID string `json:"nodeUID,omitempty"`
	// Retires is set on a removal that also bars the member's Node.
	Retires bool `json:"retires,omitempty"`
	// Forgives is set on an AddLearner that takes its Node off the ledger's Failed.
	Forgives bool `json:"forgives,omitempty"`
	// Standby is for the Removal of an Acknowledge.
	Standby string `json:"standby,omitempty"`
	Declaration
	// Node is set if the step rests on what that Node says. The caller must then
	// read it afresh and decide again before acting.
	Node string `json:"node,omitempty"`
}

// ChangesMembers reports whether the step is a change to the member list.
func (s Step) ChangesMembers() bool {
	return s.Action == AddLearner || s.Action == Promote || s.Action == UpdatePeer || s.Action == Remove
}

// String describes the step to an operator.
func (s Step) String() string {
	member := Member{ID: s.ID, Name: s.Name}
	switch s.Action {
	case AddLearner:
		return fmt.Sprintf("add %s as a learner at %s", member, s.PeerURL)
	case Promote:
		return fmt.Sprintf("promote %s to voter", member)
	case UpdatePeer:
		return fmt.Sprintf("move %s to %s", member, s.PeerURL)
	case Remove:
		return fmt.Sprintf("remove %s (%s)", member, s.Cause)
	case HandOver:
		return fmt.Sprintf("hand leadership over to %s", member)
	case Retire:
		return fmt.Sprintf("keep %s out of etcd", s.Name)
	case Allow:
		return fmt.Sprintf("let %s join etcd again", s.Name)
	case Settle, Abandon, Adopt, EndReset, Declare:
		return string(s.Action)
	default:
		return fmt.Sprintf("%s %s", s.Action, s.Node)
	}
}

// With returns the ledger as it must be written before s is carried out.
func (l Ledger) With(s Step) Ledger {
	next := l
	next.Removals = map[string]Removal{}
	maps.Copy(next.Removals, l.Removals)
	switch s.Action {
	case AddLearner, Promote, UpdatePeer, Remove:
		next.InFlight = &s
		switch {
		case s.Cause == CauseContents:
			next.Evicted = remember(l.Evicted, s.ID)
		case s.Cause == CauseStalled:
			next.Evicted = remember(l.Evicted, s.ID)
			next.Failed = append(without(l.Failed[max(0, len(l.Failed)-idsKept):], NodeOf(s.Name)), NodeOf(s.Name))
		case s.Cause == CauseResized || s.Cause == CauseRepaired:
			next.MadeStandby, next.Repairing = remember(l.MadeStandby, s.ID), s.Cause == CauseRepaired
		case s.Action == Promote || s.Forgives:
			next.Failed, next.Repairing = without(l.Failed, NodeOf(s.Name)), l.Repairing && s.Action != Promote
		}
	case Declare:
		next.Declaration = s.Declaration
	case Settle:
		next.InFlight = nil
		if done := l.InFlight; done.Action == Remove && done.Cause.Ordered() && NodeOf(done.Name) != "" {
			next.Removals[NodeOf(done.Name)] = Removal{NodeUID: done.NodeUID, ID: done.ID, Name: done.Name, Cause: done.Cause}
			if done.Retires {
				next = next.With(Step{Action: Retire, Name: NodeOf(done.Name)})
			}
		}
	case Retire:
		next.Retired = slices.Compact(slices.Sorted(slices.Values(append([]string{s.Name}, l.Retired...))))
	case Allow:
		next.Retired = without(l.Retired, s.Name)
	case Adopt:
		next = Ledger{Cluster: s.ID, Reset: l.Cluster != 0, Retired: l.Retired, Declaration: Declaration{l.Size, l.Size > 0}}
	case EndReset:
		next.Reset = false
	case Abandon:
		next.InFlight = nil
	case Acknowledge:
		next.Removals[s.Node] = Removal{NodeUID: s.NodeUID, Name: s.Name, Cause: s.Cause, Standby: s.Standby}
	case MarkReported:
		r := next.Removals[s.Node]
		r.Reported, r.NodeUID = true, s.NodeUID
		next.Removals[s.Node] = r
	case Forget:
		delete(next.Removals, s.Node)
	case HandOver:
	}
	return next
}

// tookEffect reports whether the member list shows the step's result.
func (s Step) tookEffect(ms Members) bool {
	m, listed := ms.ByID(s.ID)
	switch s.Action {
	case AddLearner:
		_, listed = ms.ByName(s.Name)
		return listed
	case Promote:
		return listed && !m.Learner
	case UpdatePeer:
		return listed && m.PeerURL == s.PeerURL
	default:
		return !listed
	}
}

// Ordered reports whether a person asked for the removal of this member.
func (l Ledger) Ordered(node string, id ID) bool {
	if s := l.InFlight; s != nil && s.Action == Remove && s.ID == id {
		return s.Cause.Ordered()
	}
	return l.Removals[node].ID == id
}

// IsRetired reports whether a Node may not join.
func (l Ledger) IsRetired(node string) bool { return slices.Contains(l.Retired, node) }

// Retires is IsRetired, counting the step in flight too.
func (l Ledger) Retires(node string) bool {
	return l.IsRetired(node) || (l.InFlight != nil && l.InFlight.Retires && NodeOf(l.InFlight.Name) == node)
}
