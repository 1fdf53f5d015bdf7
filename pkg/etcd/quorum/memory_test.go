package quorum

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// clocked is a Memory that is told the time in seconds.
type clocked struct{ Memory }

func at(second int) time.Time { return time.Unix(int64(1000+second), 0) }

func (c *clocked) ask(r Request, second int) bool {
	defer c.EndCall([]Request{r}, at(second))
	return c.BeginCall([]Request{r}, at(second))
}

func (c *clocked) view(second int, members ...Member) View {
	v := View{Members: members}
	c.Complete(&v, Findings{Now: at(second), SteadyAfter: 5 * time.Second})
	return v
}

func TestAStandbyIsSteadyOnceItHasAskedWithoutABreak(t *testing.T) {
	var m clocked
	join := Request{Want: WantJoin, Name: "d-00000001"}
	for second := range 7 {
		require.Equal(t, second == 0, m.ask(join, second))
		require.Equal(t, []Standby{{Name: join.Name, Steady: second >= 5}}, m.view(second).Standbys)
	}
	require.True(t, m.ask(join, 10))
	require.Equal(t, []Standby{{Name: join.Name}}, m.view(10).Standbys)

	restarted := Request{Want: WantJoin, Name: "d-00000002"}
	require.True(t, m.ask(restarted, 11))
	require.Equal(t, []Standby{{Name: restarted.Name}}, m.view(11).Standbys)
	require.Empty(t, m.view(11, Member{Name: restarted.Name}).Standbys)
	require.Empty(t, m.view(11).Standbys, "its member has come and gone")
}

func TestARequestCountsWhileItsCallLasts(t *testing.T) {
	var m clocked
	remove := []Request{{Want: WantRemove, ID: 2}}
	m.BeginCall(remove, at(0))
	require.Equal(t, remove, m.view(60).Pending)
	m.EndCall(remove, at(60))
	require.Equal(t, remove, m.view(63).Pending)
	require.Empty(t, m.view(64).Pending)
}

func TestALeaderBeginsAfreshEachTime(t *testing.T) {
	var m clocked
	learner, remove := Member{ID: 2, Learner: true}, []Request{{Want: WantRemove, ID: 3}}
	m.BeginCall(remove, at(0))
	require.True(t, m.view(0, learner).NewLeader)
	before := m.view(20, learner)
	require.False(t, before.NewLeader)
	require.True(t, before.Members[0].Stalled)

	m.Forget()
	m.EndCall(remove, at(21))
	after := m.view(21, learner)
	require.True(t, after.NewLeader)
	require.False(t, after.Members[0].Stalled)
	require.Empty(t, after.Pending)
}

func TestALapseCountsOnlyWhileTheLeaderCanRenew(t *testing.T) {
	notReady := func(lapsed ...ID) bool {
		v := View{Leader: 1, Members: Members{{ID: 1}, {ID: 2}}}
		new(Memory).Complete(&v, Findings{Now: at(0), Lapsed: lapsed})
		return v.Members[1].NotReady
	}
	require.False(t, notReady())
	require.True(t, notReady(2))
	require.False(t, notReady(1, 2))
}
