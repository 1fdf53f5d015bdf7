package quorum

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var hosts = []string{"a", "b", "c", "d", "e"}

// world is a model cluster. Operators, failures, the leader and its Node
// handler act in any order, and the leader may crash between recording a step
// and carrying it out.
type world struct {
	members Members
	leader  ID
	ledger  Ledger
	nodes   map[string]Node
	joins   int
	// asked counts the operator's requests that no removal has served yet.
	asked map[string]bool
}

func newWorld(voters int) *world {
	w := &world{nodes: map[string]Node{}, asked: map[string]bool{}, joins: 1}
	for i, host := range hosts {
		w.nodes[host] = Node{Name: host, UID: "uid", Etcd: true}
		if i < voters {
			w.members = append(w.members, nth(host, 1))
		}
	}
	w.leader = w.members[0].ID
	return w
}

func (w *world) view(requests ...Request) View {
	v := View{Leader: w.leader, Members: slices.Clone(w.members), NodesKnown: true, Ledger: w.ledger, Requests: requests, Compared: Alike(w.members)}
	for _, host := range slices.Sorted(maps.Keys(w.nodes)) {
		v.Nodes = append(v.Nodes, w.nodes[host])
	}
	return v
}

func (w *world) edit(id ID, change func(*Member)) {
	for i := range w.members {
		if w.members[i].ID == id {
			change(&w.members[i])
		}
	}
}

// healthyMajority is worked out apart from the code under test.
func (w *world) healthyMajority() bool {
	margin := 0
	for _, m := range w.members {
		if !m.Learner && m.Health == Healthy {
			margin++
		} else if !m.Learner {
			margin--
		}
	}
	return margin > 0
}

// step lets the leader take one step, and reports whether there was one.
func (w *world) step(t *rapid.T, crash bool, requests ...Request) bool {
	plan := Decide(w.view(requests...))
	require.Equal(t, plan, Decide(w.view(requests...)), "equal views must get equal answers")
	s := plan.Step
	if s == nil {
		return false
	}
	if s.ChangesMembers() && w.ledger.InFlight != nil {
		require.Equal(t, w.ledger.InFlight.ID, s.ID, "a second change while one is in flight")
	}
	if w.ledger = w.ledger.With(*s); crash || (!s.ChangesMembers() && s.Action != HandOver) {
		return true
	}
	require.True(t, w.healthyMajority(), "%s without a quorum", s)
	target, _ := w.members.ByID(s.ID)
	switch s.Action {
	case HandOver:
		require.True(t, !target.Learner && target.Health == Healthy && target.ID != w.leader, "%s", s)
		w.leader = s.ID
	case AddLearner:
		m := nth(NodeOf(s.Name), w.joins)
		m.Learner = true
		w.members = append(w.members, m)
	case Promote:
		w.edit(s.ID, func(m *Member) { m.Learner = false })
	default:
		require.NotEqual(t, w.leader, s.ID, "the leader must hand over first")
		if s.Cause == CauseAnnotation {
			require.True(t, w.asked[target.Node()], "%s, which nobody asked for", s)
			w.asked[target.Node()] = false
		} else {
			require.Equal(t, Silent, target.Health, "%s displaces a live member", s)
		}
		w.members = w.members.Without(s.ID)
	}
	require.True(t, w.healthyMajority(), "%s cost the quorum", s)
	return true
}

// show does what the Node handler does, and reports whether the Node changed.
func (w *world) show(host string) bool {
	before := w.nodes[host]
	n := before
	switch o := w.view().Outcome(n); o.Phase {
	case Gone:
		n.RemovedName = o.Removal.Name
	case Rejoined:
		n.Remove, n.RemovedName = "false", ""
	case Refused:
		n.Remove = "false"
	default:
	}
	w.nodes[host] = n
	return n != before
}

func (w *world) actions() map[string]func(*rapid.T) {
	host, coin := rapid.SampledFrom(hosts), rapid.Bool()
	someMember := func(t *rapid.T) Member { return rapid.SampledFrom(w.members).Draw(t, "member") }
	return map[string]func(*rapid.T){
		"annotate": func(t *rapid.T) {
			n := w.nodes[host.Draw(t, "host")]
			if !n.Annotated() {
				n.Remove, n.LastMember, w.asked[n.Name] = "true", n.Name+"-00000000", true
			}
			w.nodes[n.Name] = n
		},
		"cancel": func(t *rapid.T) {
			n := w.nodes[host.Draw(t, "host")]
			n.Remove = "false"
			w.nodes[n.Name] = n
		},
		"health": func(t *rapid.T) {
			health := rapid.SampledFrom([]Health{Healthy, Healthy, Healthy, Silent, Lagging, Leaderless}).Draw(t, "health")
			w.edit(someMember(t).ID, func(m *Member) { m.Health = health })
		},
		"elect": func(t *rapid.T) {
			if m := someMember(t); !m.Learner && m.Health == Healthy {
				w.leader = m.ID
			}
		},
		"join": func(t *rapid.T) {
			w.joins++
			m := nth(host.Draw(t, "host"), w.joins)
			w.step(t, coin.Draw(t, "crash"), Request{Want: WantJoin, Name: m.Name, PeerURL: m.PeerURL})
		},
		"vote": func(t *rapid.T) { w.step(t, false, Request{Want: WantVote, ID: someMember(t).ID}) },
		"step": func(t *rapid.T) { w.step(t, coin.Draw(t, "crash")) },
		"show": func(t *rapid.T) { w.show(host.Draw(t, "host")) },
	}
}

// A failure prints the -rapid.seed that repeats it.
func TestNoHistoryCostsQuorumOrRemovesUnasked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(rapid.IntRange(1, len(hosts)).Draw(t, "voters"))
		for range 10 {
			t.Repeat(w.actions())
		}

		// Once everything is healthy, every request is served or refused.
		for i := range w.members {
			w.members[i].Health = Healthy
		}
		for round, busy := 0, true; busy; round++ {
			require.Less(t, round, 100, "the cluster does not settle")
			busy = w.step(t, false)
			for _, host := range hosts {
				busy = w.show(host) || busy
			}
		}
		require.Nil(t, w.ledger.InFlight)
		for _, m := range w.members.Voters() {
			n := w.nodes[m.Node()]
			require.False(t, n.Annotated(), "voter %s is still annotated", m)
			require.Empty(t, n.RemovedName)
		}
		for _, n := range w.nodes {
			if _, has := w.members.OfNode(n.Name); n.Annotated() && !has {
				require.NotEmpty(t, n.RemovedName, "Node %s never shows its removal", n.Name)
			}
		}
	})
}
