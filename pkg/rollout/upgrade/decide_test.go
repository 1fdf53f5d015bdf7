package upgrade

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/rollout/restart"
)

var (
	minimum = release.Versions{Quorate: "v0.2.1", Kubernetes: "v1.37.2", Etcd: "v3.7.4"}
	target  = release.Versions{Quorate: "v0.3.0", Kubernetes: "v1.38.0", Etcd: "v3.7.4"}
)

// newView has the leader a, the follower b and c without a member, all with the target staged and the snapshot taken.
func newView() View {
	v := View{MinVersion: minimum, Leader: 1, Members: quorum.Members{
		{ID: 1, Name: "a-00000001", Health: quorum.Healthy}, {ID: 2, Name: "b-00000002", Health: quorum.Healthy},
	}}
	v.Turns.Upgrade = restart.Upgrade{Cluster: 7, Goal: target.Quorate}
	for _, node := range []string{"a", "b", "c"} {
		v.Servers = append(v.Servers, Server{node, target.Quorate, release.Report{Running: minimum, Staged: target}})
	}
	return v
}

func TestOneAtATimeAndTheLeaderLast(t *testing.T) {
	v, order := newView(), ""
	v.Turns.Upgrade.Goal = ""
	require.Equal(t, ReasonSnapshot, v.Next().Reason)
	v.Turns.Upgrade, _ = v.Record(v.Next())
	for step := v.Next(); step != nil; step = v.Next() {
		v.Turns.Upgrade, _ = v.Record(step)
		_, write := v.Record(v.Next())
		require.True(t, write, "an order that is repeated renews the turn")

		s := &v.Servers[step.Restart[0]-'a']
		order, s.Running, s.Unready = order+s.Node, target, "on trial"
		require.Equal(t, Step{Reason: ReasonRestarting, Message: "waiting for " + s.Node + " to be healthy again"}, *v.Next())
		_, write = v.Record(v.Next())
		require.False(t, write)
		s.Unready = ""
	}
	require.Equal(t, "cba", order)
	last, write := v.Record(nil)
	require.True(t, write)
	require.Equal(t, restart.Upgrade{Cluster: 7}, last)
}

func TestAReleaseThatNeverBecomesReadyCanBeTakenBack(t *testing.T) {
	v := newView()
	v.Turns.Upgrade.Restarting = "c"
	v.Servers[2] = Server{"c", minimum.Quorate, release.Report{Running: target, Staged: minimum, OnTrial: true, Unready: "hung"}}
	require.Equal(t, "c", v.Next().Restart)
}

func TestAnOrderOutlastsTheSpecThatItCameFrom(t *testing.T) {
	v := newView()
	v.Turns.Upgrade, _ = v.Record(v.Next())
	v.Servers[2].Target = minimum.Quorate
	v.Turns.Upgrade.Goal = v.goal()
	require.Equal(t, Step{Reason: ReasonRestarting, Message: "waiting for c to be healthy again"}, *v.Next())

	late := v
	late.Turns.UpgradeAge = restart.TurnTime
	require.Equal(t, "b", late.Next().Restart)
	v.Turns.Upgrade.As = ""
	require.Equal(t, "b", v.Next().Restart, "after a leader of the last release")
}

func TestTakingBackKeepsTheQuorum(t *testing.T) {
	const up, lagging, down = quorum.Healthy, quorum.Lagging, quorum.Silent
	for name, c := range map[string]struct {
		// voters begin with a, which is unready on trial.
		voters   []quorum.Health
		waitsFor string
	}{
		"the only voter":                       {voters: []quorum.Health{up}},
		"one of two":                           {voters: []quorum.Health{up, up}},
		"one of three":                         {voters: []quorum.Health{up, up, up}},
		"one of five, with another down":       {voters: []quorum.Health{up, up, up, up, down}},
		"its member is down":                   {voters: []quorum.Health{down, up, up}},
		"its member is down, and another lags": {voters: []quorum.Health{down, up, lagging}},
		"two of five are down, and it is one":  {voters: []quorum.Health{down, up, up, up, down}},
		"another of three is down":             {[]quorum.Health{up, up, down}, "c"},
		"another of three lags":                {[]quorum.Health{up, lagging, up}, "b"},
		"it lags, and the majority needs it":   {[]quorum.Health{lagging, up, down}, "c"},
		"two others of five are down":          {[]quorum.Health{up, up, up, down, down}, "d"},
	} {
		v := View{MinVersion: minimum}
		v.Turns.Upgrade = restart.Upgrade{Goal: target.Quorate, Restarting: "a"}
		for i, health := range c.voters {
			node := string(rune('a' + i))
			v.Members = append(v.Members, quorum.Member{ID: quorum.ID(i + 1), Name: node + "-00000001", Health: health})
			v.Servers = append(v.Servers, Server{node, minimum.Quorate, release.Report{Running: minimum}})
		}
		v.Servers[0].Report = release.Report{Running: target, Staged: minimum, OnTrial: true, Unready: "hung"}
		want := Step{Reason: ReasonRestarting, Message: "taking a back to v0.2.1", Restart: "a"}
		if c.waitsFor != "" {
			want = Step{Reason: ReasonUnhealthy, Message: c.waitsFor + ": its member is not a healthy voter; bring it back, or delete its Node"}
		}
		require.Equal(t, want, *v.Next(), name)
	}
}

func TestWhatHoldsAnUpgradeUp(t *testing.T) {
	for says, c := range map[string]struct {
		edit   func(*View)
		reason release.Reason
		halted bool
	}{
		"spec.paused":          {func(v *View) { v.Paused = true }, ReasonPaused, true},
		"a is fetching":        {func(v *View) { v.Servers[0].Staged = release.Versions{} }, ReasonFetching, false},
		"skips a minor":        {func(v *View) { v.Servers[0].Staged.Etcd = "v3.9.0" }, release.ReasonRefused, true},
		"the kubelet on d":     {func(v *View) { v.Oldest = Kubelet{"d", "v1.34.2+quorate"} }, release.ReasonRefused, true},
		"b: silent; bring":     {func(v *View) { v.Servers[1].Unready = "silent" }, ReasonUnhealthy, true},
		"b: its member is not": {func(v *View) { v.Members[1].Health = quorum.Lagging }, ReasonUnhealthy, true},
		"a: its member is not": {func(v *View) { v.Members[0].Learner = true }, ReasonUnhealthy, true},
		"x-00000009: its":      {func(v *View) { v.Members = append(v.Members, quorum.Member{ID: 9, Name: "x-00000009"}) }, ReasonUnhealthy, true},
		"waiting for b":        {func(v *View) { v.Turns.Upgrade.Restarting, v.Members[1].Health = "b", quorum.Lagging }, ReasonRestarting, false},
		"waiting for a":        {func(v *View) { v.Turns.Rotation.Restarting = "a" }, ReasonRestarting, false},
		"a: none": {func(v *View) {
			v.Servers[0].Obstacle = &release.Obstacle{Reason: release.ReasonNoSource, Message: "none"}
		}, release.ReasonNoSource, true},
		"b has not become healthy": {func(v *View) {
			v.Servers[1].Unready, v.Turns.Upgrade.Restarting, v.Overdue = "silent", "b", true
		}, ReasonUnhealthy, true},
	} {
		v := newView()
		c.edit(&v)
		step := v.Next()
		require.Contains(t, step.Message, says)
		require.Equal(t, c.reason, step.Reason, says)
		require.Equal(t, c.halted, step.Halted(), says)
		require.Empty(t, step.Restart, says)
	}
}

func TestWhatDoesNot(t *testing.T) {
	v := newView()
	v.Oldest = Kubelet{"d", "v1.35.1+quorate"}
	v.Turns.Rotation.Restarting, v.Turns.RotationAge = "a", restart.TurnTime
	require.Equal(t, "c", v.Next().Restart)
}
