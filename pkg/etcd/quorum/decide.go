package quorum

import (
	"cmp"
	"maps"
	"slices"
)

// Plan is the answer to a View.
type Plan struct {
	// Step is the one thing to do next, or nil.
	Step *Step
	// Verdicts answers View.Requests, in order.
	Verdicts []Verdict
	// Compare is set if something waits for a new comparison of the members' contents.
	Compare bool
}

// Verdict says how a request stands. The zero value means that it will have its turn.
type Verdict struct {
	Done    bool     `json:"done,omitempty"`
	Refusal *Refusal `json:"refusal,omitempty"`
}

// Decide returns the next step. Every change of membership, whoever asks for
// it, comes from here.
func Decide(v View) Plan {
	var plan Plan
	var steps []Step
	for _, r := range v.Requests {
		step, refusal := v.judge(r)
		plan.Verdicts = append(plan.Verdicts, Verdict{Done: step == nil && refusal == nil, Refusal: refusal})
		plan.Compare = plan.Compare || v.wantsComparison(refusal)
		if step != nil {
			steps = append(steps, *step)
		}
	}
	if v.Ledger.Cluster != v.Cluster {
		plan.Step = &Step{Action: Adopt, ID: v.Cluster}
		return plan
	}
	if v.Ledger.InFlight != nil {
		plan.Step = v.resume(*v.Ledger.InFlight)
		return plan
	}
	if v.Declared != nil && *v.Declared != v.Ledger.Declaration {
		plan.Step = &Step{Action: Declare, Declaration: *v.Declared}
		return plan
	}
	if step, refusal := v.sizing(); step != nil {
		steps = append(steps, *step)
	} else if v.wantsComparison(refusal) {
		plan.Compare = true
	}
	steps = slices.Concat(v.bookkeeping(), v.nodeRemovals(), v.evictions(), steps)
	if len(steps) > 0 {
		first := slices.MinFunc(steps, func(a, b Step) int { return cmp.Compare(v.rank(a), v.rank(b)) })
		plan.Step = v.gently(first)
	}
	return plan
}

// Rehearse plays a view forward as if every step succeeded. It returns the steps
// that an operator would notice, the verdicts at the end, and the members then.
func Rehearse(v View) (steps []Step, verdicts []Verdict, after Members) {
	const limit = 256 // requests may undo each other
	for n := 0; ; n++ {
		if v.checkDifference() == nil {
			v.Compared = Alike(v.Members)
		}
		plan := Decide(v)
		if plan.Step == nil || n == limit {
			return steps, plan.Verdicts, v.Members
		}
		s := *plan.Step
		v.Ledger = v.Ledger.With(s)
		switch s.Action {
		case HandOver:
			v.Leader = s.ID
		case Remove:
			v.Members = v.Members.Without(s.ID)
		case Retire, Allow:
		case AddLearner, Promote, UpdatePeer:
			if s.Action != AddLearner || v.Ledger.Size == 0 { // the outcome is up to the server that asked
				return append(steps, s), plan.Verdicts, v.Members
			}
			v.Members = append(slices.Clone(v.Members), Member{ID: ID(len(steps) + 1), Name: s.Name, PeerURL: s.PeerURL, Health: Healthy})
		default:
			continue
		}
		steps = append(steps, s)
	}
}

// rank orders steps. Those that add strength come before those that spend it,
// dead members go before live ones, and the leader goes last.
func (v View) rank(s Step) int {
	m, _ := v.Members.ByID(s.ID)
	switch {
	case !s.ChangesMembers():
		return 0
	case s.Action == UpdatePeer, s.Action == Promote:
		return 1
	case s.Action == AddLearner:
		return 5
	case m.Health != Healthy || m.Learner:
		return 2
	case m.ID != v.Leader:
		return 3
	default:
		return 4
	}
}

// resume deals with a step that is on record. A removal is carried on while it
// is safe, whatever the Node says by now; for the rest, the asker asks again.
func (v View) resume(s Step) *Step {
	if s.tookEffect(v.Members) {
		return &Step{Action: Settle}
	}
	if m, _ := v.Members.ByID(s.ID); s.Action == Remove && s.Cause.Ordered() && checkRemoval(v.Members, m) == nil {
		s.Node = ""
		return v.gently(s)
	}
	return &Step{Action: Abandon}
}

// gently puts a hand-over before the leader's own removal.
func (v View) gently(s Step) *Step {
	if s.Action != Remove || s.ID != v.Leader {
		return &s
	}
	// checkRemoval has seen to it that there is a successor.
	to, _ := successor(v.Members, v.Leader, v.wantedGone)
	return &Step{Action: HandOver, ID: to.ID, Name: to.Name, Node: s.Node}
}

// Successor picks the voter that should lead next: a dependable one, if possible not impaired, and furthest along.
func Successor(ms Members, leader ID) (Member, bool) {
	return successor(ms, leader, func(Member) bool { return false })
}

// successor is Successor, and prefers a voter that is not going.
func successor(ms Members, leader ID, going func(Member) bool) (Member, bool) {
	fit := ms.Without(leader).Voters().Filter(Member.Dependable)
	if staying := fit.Filter(func(m Member) bool { return !going(m) }); len(staying) > 0 {
		fit = staying
	}
	if sound := fit.Filter(func(m Member) bool { return !m.Impaired }); len(sound) > 0 {
		fit = sound
	}
	if len(fit) == 0 {
		return Member{}, false
	}
	return slices.MaxFunc(fit, func(a, b Member) int { return cmp.Compare(a.Applied, b.Applied) }), true
}

func (v View) wantedGone(m Member) bool {
	if n, ok := v.node(m.Node()); ok && v.asks(n) {
		return true
	}
	return slices.ContainsFunc(slices.Concat(v.Requests, v.Pending), func(r Request) bool {
		return (r.Want == WantRemove && r.ID == m.ID) || (r.Want == WantRetire && r.Node == m.Node())
	})
}

// bookkeeping keeps the ledger's removals in step with their Nodes.
func (v View) bookkeeping() (steps []Step) {
	if v.Ledger.Reset && v.NodesKnown && !slices.ContainsFunc(v.Nodes, v.stale) {
		steps = append(steps, Step{Action: EndReset})
	}
	for _, name := range slices.Sorted(maps.Keys(v.Ledger.Removals)) {
		r := v.Ledger.Removals[name]
		n, exists := v.node(name)
		_, applies := v.removal(n)
		switch {
		case !exists && !v.NodesKnown:
		case !exists, !applies:
			steps = append(steps, Step{Action: Forget, Node: name})
		case !r.Reported && n.RemovedName == r.Name:
			steps = append(steps, Step{Action: MarkReported, Node: name, NodeUID: n.UID})
		}
	}
	return steps
}

// nodeRemovals returns a step for each Node whose request can be served now.
func (v View) nodeRemovals() (steps []Step) {
	for _, n := range v.Nodes {
		if !v.asks(n) && !v.liesInWait(n) {
			continue
		}
		cause := CauseAnnotation
		if n.Deleting {
			cause = CauseNodeDeleted
		}
		if m, ok := v.Members.OfNode(n.Name); ok {
			if step, _ := v.remove(m, cause); step != nil {
				step.Node, step.NodeUID = n.Name, n.UID
				steps = append(steps, *step)
			}
		} else if !n.Deleting {
			// Gone already, perhaps through etcdctl. Without a record the request
			// would lie in wait for this Node's next member.
			standby, _ := v.standby(n.Name)
			steps = append(steps, Step{Action: Acknowledge, Standby: standby, Node: n.Name, NodeUID: n.UID, Name: cmp.Or(n.LastMember, n.Name), Cause: cause})
		}
	}
	return steps
}

// liesInWait reports whether a Node without the label is annotated, and is about to get a member.
func (v View) liesInWait(n Node) bool {
	_, hasMember := v.Members.OfNode(n.Name)
	return !hasMember && n.Annotated() && v.stale(n) && !v.afterReset() &&
		slices.ContainsFunc(v.Requests, func(r Request) bool { return r.Want == WantJoin && NodeOf(r.Name) == n.Name })
}

// evictions drops a learner that has stalled, or that stands in the way of healing a voter.
func (v View) evictions() (steps []Step) {
	for _, m := range v.Members {
		var step *Step
		if m.Learner && m.Stalled {
			step, _ = v.remove(m, CauseStalled)
		} else if m.Learner && v.differ(v.Members.Voters()) {
			step, _ = v.remove(m, CauseContents)
		}
		if step != nil {
			steps = append(steps, *step)
		}
	}
	return steps
}
