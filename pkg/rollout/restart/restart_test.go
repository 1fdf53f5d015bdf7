package restart

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// members returns a, b, c..., each healthy (+), silent (-), leaving (x), a learner (l), paired (P) or pairing (p).
func members(states string) (all quorum.Members) {
	for i, state := range states {
		m := quorum.Member{ID: quorum.ID(i + 1), Name: fmt.Sprintf("%c-00000000", 'a'+i), Leaving: state == 'x', Learner: state == 'l'}
		m.Witness = map[rune]quorum.Witnessed{'P': quorum.Paired, 'p': quorum.Pairing}[state]
		if state != '-' {
			m.Health = quorum.Healthy
		}
		all = append(all, m)
	}
	return all
}

func TestMayStop(t *testing.T) {
	for _, c := range []struct {
		members, node string
		// operator is the refusal that the plain rule gives. rotation and upgrade are the Nodes that those wait for.
		operator, rotation, upgrade string
	}{
		{"+++", "a", "", "", ""},
		{"+++", "z", "", "", ""},
		{"+-+", "a", "with a stopped only 1 of 3 voters would be healthy, and quorum needs 2; bring back b-00000000 first", "b", "b"},
		{"+x+", "a", "bring back b-00000000 first", "b", "b"},
		{"+-+", "b", "", "", "b"},
		{"+-+", "z", "", "", "b"},
		{"+-+++", "a", "", "", "b"},
		{"+--++", "a", "bring back b-00000000, c-00000000 first", "b", "b"},
		{"+--", "b", "fewer than 2 of the 3 voters are healthy; bring back b-00000000, c-00000000", "c", "b"},
		{"+--", "z", "fewer than 2", "", "b"},
		{"+", "a", "join more servers first", "", ""},
		{"++", "a", "join more servers first", "", ""},
		{"PP", "a", "", "", ""},
		{"+P", "a", "", "", ""},
		{"P+", "a", "a witness that they can reach", "", ""},
		{"Pp", "a", "yet to agree on the witness", "b", "b"},
		{"P-", "a", "fewer than 2", "b", "b"},
		{"+-", "a", "fewer than 2", "b", "b"},
		{"+++l", "a", "", "d", "d"},
		{"++l", "a", "only 1 of 2", "c", "c"},
		{"++l", "c", "", "c", "c"},
	} {
		t.Run(c.members+c.node, func(t *testing.T) {
			cluster := Cluster{Members: members(c.members)}
			if refusal := MayStop(cluster, c.node, ByOperator); c.operator == "" {
				require.Nil(t, refusal)
			} else {
				require.ErrorContains(t, refusal, c.operator)
			}
			for options, want := range map[Options]string{ForRotation: c.rotation, ForUpgrade: c.upgrade} {
				if refusal := MayStop(cluster, c.node, options); want == "" {
					require.Nil(t, refusal, "%+v", options)
				} else {
					require.NotNil(t, refusal, "%+v", options)
					require.Equal(t, want, refusal.Member.Node(), "%+v", options)
				}
			}
		})
	}
}

func TestAMemberThatIsLeftOutDoesNotCount(t *testing.T) {
	require.ErrorContains(t, MayStop(Cluster{Members: members("+++"), LeftOut: []string{"c"}}, "a", ForRotation), "bring back c-")
}

func TestOnlyTheLastReadyAPIServerOfSeveralMustStay(t *testing.T) {
	check := func(all APIServers, node string) *Refusal {
		return MayStop(Cluster{Members: members("+++"), APIServers: all}, node, ByOperator)
	}
	oneLeft := APIServers{{"a", true}, {"b", false}, {"c", false}}
	require.ErrorContains(t, check(oneLeft, "a"), "on b or c first")
	require.Nil(t, check(oneLeft, "b"), "a restart may be what repairs it")
	require.Nil(t, check(oneLeft, "etcd-only"))
	require.False(t, oneLeft.Only("a"))

	require.Nil(t, check(APIServers{{"a", true}, {"b", true}, {"c", false}}, "a"))
	require.Nil(t, check(APIServers{{"a", false}, {"b", false}}, "a"))

	alone := APIServers{{"a", true}}
	require.Nil(t, check(alone, "a"), "waiting would not help")
	require.True(t, alone.Only("a"))
	require.False(t, alone.Only("etcd-only"))
}

func TestOrder(t *testing.T) {
	left := []Candidate{
		{Node: "a", NoAPIServer: true, Leads: true}, {Node: "b", NoAPIServer: true}, {Node: "c", Leads: true}, {Node: "e"}, {Node: "d"},
		{Node: "f", Memberless: true}, {Node: "g", Unready: true, NoAPIServer: true}, {Node: "h", Ordered: true, Leads: true},
	}
	var order strings.Builder
	for len(left) > 0 {
		node := First(left)
		order.WriteString(node)
		left = slices.DeleteFunc(left, func(c Candidate) bool { return c.Node == node })
	}
	require.Equal(t, "hgfdecba", order.String())
}

func TestWhatGoesNext(t *testing.T) {
	sizings := []*quorum.Refusal{nil, {Reason: quorum.MissingServers}, {Reason: quorum.Blocked}, {Reason: quorum.Resizing}}
	for underway, want := range map[Underway][]Work{
		{}:                              {Upgrading, Upgrading, Resizing, Resizing},
		{Rotation: true}:                {Rotating, Rotating, Rotating, Resizing},
		{Upgrade: true}:                 {Upgrading, Upgrading, Upgrading, Upgrading},
		{Upgrade: true, Rotation: true}: {Upgrading, Upgrading, Upgrading, Upgrading},
	} {
		for i, sizing := range sizings {
			require.Equal(t, want[i], underway.Next(sizing), "%+v, %+v", underway, sizing)
		}
		declared := underway.Declare(quorum.Declaration{Size: 5, Paused: true}, 3)
		require.True(t, declared.Paused)
		require.Equal(t, underway == Underway{}, declared.Size == 5, "the size changes only while nothing restarts")
	}
}

func TestATurnInEitherRecordIsHonoured(t *testing.T) {
	for work, records := range map[Work]Records{
		Upgrading: {Upgrade: Upgrade{Restarting: "b"}, UpgradeRevision: 4},
		Rotating:  {Rotation: Rotation{Restarting: "b"}, RotationRevision: 4},
	} {
		var clock Clock
		up, down, now := members("+++++"), members("+-+++"), time.Unix(1e9, 0)
		turns := clock.Observe(records, now)
		require.Equal(t, "b", turns.Holder("a", up), "b may not have stopped yet")
		require.Empty(t, turns.Holder("b", up))
		require.Empty(t, turns.Holder("a", up, work))
		require.Equal(t, "b", turns.Holder("a", up, Upgrading+Rotating-work))

		turns = clock.Observe(records, now.Add(TurnTime))
		require.Empty(t, turns.Holder("a", up))
		require.Equal(t, "b", turns.Holder("a", down), "b is still restarting")
		require.Empty(t, clock.Observe(records, now.Add(StuckAfter)).Holder("a", down), "b has failed")

		records.UpgradeRevision, records.RotationRevision = 5, 5
		require.Equal(t, "b", clock.Observe(records, now.Add(StuckAfter)).Holder("a", up), "the order has been repeated")
	}
}
