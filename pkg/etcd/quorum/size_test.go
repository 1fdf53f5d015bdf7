package quorum

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// From any members, health, zones and ledger, the leader's steps reach the size.
// A failure prints the -rapid.seed that repeats it.
func TestPlannerReachesTheSizeAndKeepsItsQuorum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := strings.Split("abcdefghi", "")[:rapid.IntRange(1, 9).Draw(t, "servers")]
		size, w := rapid.IntRange(1, 7).Draw(t, "size"), &world{nodes: map[string]Node{}, joins: 1}
		voters, dead := rapid.IntRange(1, len(all)).Draw(t, "voters"), map[string]bool{}
		for i, host := range all {
			w.nodes[host] = Node{Name: host, Etcd: true, Zone: rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "zone")}
			dead[host] = i > 0 && rapid.IntRange(0, 3).Draw(t, "dead") == 3
			m := nth(host, 1)
			if m.Learner = i == voters; dead[host] {
				m.Health, m.NotReady, m.Stalled = Silent, true, m.Learner
			}
			if i < voters || (m.Learner && rapid.Bool().Draw(t, "learner")) {
				w.members = append(w.members, m)
			}
		}
		w.leader, w.ledger.Size = w.members[0].ID, rapid.IntRange(0, 7).Draw(t, "former size")
		quorate := w.healthyMajority()

		for steps := 0; ; steps++ {
			require.Less(t, steps, 200, "the cluster does not settle")
			v := w.view()
			v.Declared = &Declaration{Size: size}
			for _, host := range all {
				if m, has := w.members.OfNode(host); has && m.Learner && !dead[host] {
					v.Requests = append(v.Requests, Request{Want: WantVote, ID: m.ID})
				} else if next := nth(host, w.joins+1); !has && !dead[host] {
					v.Standbys = append(v.Standbys, Standby{Name: next.Name, PeerURL: next.PeerURL, Steady: true})
				}
			}
			s := Decide(v).Step
			if s == nil {
				break
			}
			if w.ledger = w.ledger.With(*s); !s.ChangesMembers() || (steps < 60 && rapid.IntRange(0, 4).Draw(t, "crash") == 4) {
				continue
			}
			require.True(t, w.healthyMajority(), "%s without a quorum", s)
			switch target, _ := w.members.ByID(s.ID); s.Action {
			case AddLearner:
				w.joins++
				m := nth(NodeOf(s.Name), w.joins)
				m.Learner = true
				w.members = append(w.members, m)
			case Promote:
				w.edit(s.ID, func(m *Member) { m.Learner = false })
			default:
				require.NotEqual(t, w.leader, s.ID)
				require.True(t, s.Cause != CauseRepaired || (dead[target.Node()] && len(v.Standbys) > 0), "%s", s)
				require.True(t, s.Cause != CauseResized || len(w.members) > size, "%s", s)
				w.members = w.members.Without(s.ID)
			}
			require.True(t, w.healthyMajority(), "%s cost the quorum", s)
		}
		if quorate {
			alive := len(slices.DeleteFunc(slices.Clone(all), func(host string) bool { return dead[host] }))
			require.Len(t, w.members.Voters().Filter(Member.Dependable), min(size, alive))
			require.LessOrEqual(t, len(w.members), size)
		}
	})
}

func TestNewLeaderHearsAllStandbysBeforeItChooses(t *testing.T) {
	a, b := nth("a", 1), nth("b", 2)
	v := View{Leader: a.ID, Members: Members{a}, Ledger: Ledger{Declaration: Declaration{Size: 3}}, Standbys: []Standby{{Name: b.Name, PeerURL: b.PeerURL}}, NewLeader: true, Memberless: 2}
	v.Compared = Alike(v.Members)
	require.Nil(t, Decide(v).Step)
	v.Memberless = 1
	require.Equal(t, AddLearner, Decide(v).Step.Action)
}
