package quorum

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// copies is a model cluster in which bits flip, and a learner gets whatever its leader has.
type copies struct {
	*world
	contents map[ID]Hash
	compared Comparison
}

func (c *copies) compare(silent ID) {
	c.compared = Comparison{Members: slices.Clone(c.members), Hashes: map[ID]Hash{}}
	for _, m := range c.members.Filter(Member.Dependable).Without(silent) {
		c.compared.Hashes[m.ID] = c.contents[m.ID]
	}
}

// step has the leader take one, with every host that has no member asking for one, and every learner for its vote.
func (c *copies) step(t *rapid.T, requests ...Request) Plan {
	v := c.view(requests...)
	v.Compared = c.compared
	for _, host := range hosts {
		if m, has := c.members.OfNode(host); has {
			v.Requests = append(v.Requests, Request{Want: WantVote, ID: m.ID})
		} else {
			next := nth(host, c.joins+1)
			v.Requests = append(v.Requests, Request{Want: WantJoin, Name: next.Name, PeerURL: next.PeerURL})
			v.Standbys = append(v.Standbys, Standby{Name: next.Name, PeerURL: next.PeerURL, Steady: true})
		}
	}
	plan := Decide(v)
	s := plan.Step
	if s == nil {
		return plan
	}
	target, _ := c.members.ByID(s.ID)
	if s.Action == AddLearner || s.Action == Promote || (s.Cause == CauseResized && !target.Learner && target.Dependable()) {
		for _, m := range c.members.Filter(Member.Dependable) {
			require.Equal(t, c.contents[c.leader], c.contents[m.ID], "%s while %s differs from the leader", s, m)
		}
	}
	switch c.ledger = c.ledger.With(*s); s.Action {
	case AddLearner:
		c.joins++
		m := nth(NodeOf(s.Name), c.joins)
		m.Learner, c.contents[m.ID] = true, c.contents[c.leader]
		c.members = append(c.members, m)
	case Promote:
		c.edit(s.ID, func(m *Member) { m.Learner = false })
	case Remove:
		c.members = c.members.Without(s.ID)
	case HandOver:
		c.leader, c.compared = s.ID, Comparison{}
	default:
	}
	return plan
}

// A failure prints the -rapid.seed that repeats it.
func TestNoMemberJoinsWhileContentsDifferAndAnOperatorCanEndThat(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &copies{world: newWorld(rapid.IntRange(1, len(hosts)).Draw(t, "voters")), contents: map[ID]Hash{}}
		c.ledger.Size = rapid.IntRange(0, len(hosts)).Draw(t, "size")
		for _, m := range c.members {
			c.contents[m.ID] = "sound"
		}
		someMember := func(t *rapid.T) Member { return rapid.SampledFrom(c.members).Draw(t, "member") }
		removal := func(m Member) Request { return Request{Want: WantRemove, ID: m.ID, Cause: CauseOperator} }
		actions := map[string]func(*rapid.T){
			"step":    func(t *rapid.T) { c.step(t) },
			"remove":  func(t *rapid.T) { c.step(t, removal(someMember(t))) },
			"compare": func(*rapid.T) { c.compare(0) },
			"lose":    func(t *rapid.T) { c.compare(someMember(t).ID) },
			// Time passes first. A bit that flips within moments of a comparison is the next one's to find.
			"flip": func(t *rapid.T) {
				c.compared.Stale, c.contents[someMember(t).ID] = true, rapid.SampledFrom([]Hash{"x", "y"}).Draw(t, "contents")
			},
			"health": func(t *rapid.T) {
				if m := someMember(t); m.ID != c.leader {
					c.edit(m.ID, func(m *Member) {
						m.Health = rapid.SampledFrom([]Health{Healthy, Healthy, Silent}).Draw(t, "health")
					})
				}
			},
		}
		for range 5 {
			t.Repeat(actions)
		}

		// The operator trusts any one voter, and removes those that differ from it. Then all hosts get in.
		trusted := c.contents[rapid.SampledFrom(c.members.Voters()).Draw(t, "trusted").ID]
		for i := range c.members {
			c.members[i].Health = Healthy
		}
		for round := 0; ; round++ {
			require.Less(t, round, 200, "the cluster does not settle")
			var requests []Request
			for _, m := range c.members.Filter(func(m Member) bool { return c.contents[m.ID] != trusted }) {
				requests = append(requests, removal(m))
			}
			if plan := c.step(t, requests...); plan.Step == nil && !plan.Compare {
				break
			} else if plan.Compare {
				c.compare(0)
			}
		}
		want := len(hosts)
		if c.ledger.Size > 0 {
			want = c.ledger.Size
		}
		require.Len(t, c.members.Voters().Filter(func(m Member) bool { return c.contents[m.ID] == trusted }), want)
	})
}
