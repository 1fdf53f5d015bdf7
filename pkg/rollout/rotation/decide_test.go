package rotation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/rollout/restart"
)

// newView has servers a, b, c... with old keys, of which the first are healthy voters. a leads.
func newView(servers, voters int) View {
	v := View{Want: "new", Leader: 1, Skippable: true}
	for i := range servers {
		node := string(rune('a' + i))
		v.Servers = append(v.Servers, Server{node, Report{Running: "old", Stored: "new", Encryption: model.EncryptionOff}})
		if i < voters {
			v.Members = append(v.Members, quorum.Member{ID: quorum.ID(i + 1), Name: node + "-0000000" + fmt.Sprint(i), Health: quorum.Healthy})
		}
	}
	return v
}

func TestNext(t *testing.T) {
	for name, c := range map[string]struct {
		edit          func(*View)
		restart, says string
	}{
		"a follower goes first":               {func(*View) {}, "b", "servers left: 3"},
		"the leader goes last":                {func(v *View) { v.Servers[1].Running, v.Servers[2].Running = "new", "new" }, "a", "left: 1"},
		"but before one without an API":       {func(v *View) { v.Servers[1].Encryption, v.Servers[2].Running = model.NoAPIServer, "new" }, "a", "left: 2"},
		"the last leader's order stands":      {func(v *View) { v.Turns.Rotation.Restarting = "c" }, "c", ""},
		"one that its keys keep unready":      {func(v *View) { v.Servers[2].Unready = "no API" }, "c", ""},
		"the last one must be ready":          {func(v *View) { v.Servers[1].Running, v.Servers[1].Unready = "new", "starting" }, "", "b to be ready: starting"},
		"and its member healthy":              {func(v *View) { v.Servers[1].Running, v.Members[1].Health = "new", quorum.Lagging }, "", "member b-"},
		"a silent server is named":            {func(v *View) { v.Servers[2].Report = Report{} }, "", "--without c"},
		"a server must have stored the keys":  {func(v *View) { v.Servers[1].Stored = "old" }, "", "store the keys"},
		"an upgrade's turn is honoured":       {func(v *View) { v.Turns.Upgrade.Restarting = "c" }, "", "c to be back"},
		"and that of one catching up":         {func(v *View) { v.Servers, v.Turns.Rotation.Restarting = v.Servers[:2], "c" }, "", "c to be back"},
		"a turn that is done is no wait":      {func(v *View) { v.Servers[1].Running, v.Turns.Rotation.Restarting = "new", "b" }, "c", ""},
		"a join goes first":                   {func(v *View) { v.Members[2].Learner = true }, "", "member c-"},
		"a member that is left out is no use": {func(v *View) { v.Servers, v.LeftOut = v.Servers[:2], []string{"c"} }, "", "member c-"},
	} {
		v := newView(3, 3)
		c.edit(&v)
		require.Equal(t, c.restart, v.Next().Restart, name)
		require.Contains(t, v.Next().Message, c.says, name)
		require.False(t, v.Next().Agents, name)
	}
}

func TestAgentsFollowTheServers(t *testing.T) {
	v := newView(1, 1)
	v.AgentsBehind = []string{"d"}
	require.Equal(t, "a", v.Next().Restart)
	v.Servers[0].Running = "new"
	require.True(t, v.Next().Agents)
	v.AgentsBehind = nil
	require.Zero(t, v.Next())
}

// Members fail and recover, and leaders change, while a phase is rolled out.
func TestNoRestartCostsTheQuorum(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 17))
		voters := 1 + random.IntN(5)
		v := newView(voters+random.IntN(3), voters)
		for round := 0; v.Next() != (Step{}); round++ {
			require.Less(t, round, 2000, "seed %d never ends", seed)
			i := random.IntN(len(v.Servers))
			switch s := v.Next(); {
			case s.Restart != "" && random.IntN(2) == 0:
				i = slices.IndexFunc(v.Servers, func(o Server) bool { return o.Node == s.Restart })
				require.False(t, slices.ContainsFunc(v.Servers, func(o Server) bool { return o.Running == "" }), "seed %d: two at once", seed)
				if v.Turns.Rotation.Restarting, v.Servers[i].Report = s.Restart, (Report{}); i < voters {
					v.Members[i].Health = quorum.Silent
					healthy := len(v.Members.Filter(quorum.Member.Dependable))
					require.GreaterOrEqual(t, healthy, min(voters-1, quorum.Majority(voters)), "seed %d", seed)
				}
			case v.Servers[i].Running == "":
				v.Servers[i].Report = Report{Running: "new", Stored: "new"}
			case i < voters && random.IntN(5) == 0:
				v.Members[i].Health = quorum.Lagging
			case i < voters:
				v.Members[i].Health, v.Leader = quorum.Healthy, v.Members[i].ID
			}
		}
	}
}

func TestTheRecordFollowsTheSteps(t *testing.T) {
	v := newView(1, 1)
	v.Trust, v.AgentsBehind = "cas", []string{"d"}
	step := func(want restart.Rotation, writes bool) {
		t.Helper()
		next, write := v.Record(v.Next())
		require.Equal(t, want, next)
		require.Equal(t, writes, write)
		v.Turns.Rotation = next
	}
	step(restart.Rotation{Restarting: "a"}, true)
	step(restart.Rotation{Restarting: "a"}, true) // an order that is repeated renews the turn
	v.Servers[0].Running = ""
	step(restart.Rotation{Restarting: "a"}, false)
	v.Servers[0].Running = "new"
	step(restart.Rotation{AgentTrust: "cas"}, true)
	v.AgentsBehind = nil
	step(restart.Rotation{}, true)

	v.Turns.Rotation.Restarting = "unregistered"
	step(restart.Rotation{Restarting: "unregistered"}, false)
	v.Turns.RotationAge = restart.TurnTime
	step(restart.Rotation{}, true)
}

func TestCatchingUp(t *testing.T) {
	outdated := Report{Running: "old", Stored: "new"}
	list := model.Roster{ClusterID: 2, Servers: []model.Server{{Node: "a", Cluster: 2}, {Node: "before-reset", Cluster: 1}}}
	require.True(t, Missed(Server{"a", outdated}, false, list))
	require.True(t, Missed(Server{"unregistered", outdated}, true, list))
	require.True(t, Missed(Server{"before-reset", outdated}, true, list))
	require.False(t, Missed(Server{"a", outdated}, true, list), "the leader sees to it")
	require.False(t, Missed(Server{"a", Report{Running: "new", Stored: "new"}}, false, list))
	require.False(t, Missed(Server{"a", Report{Running: "old"}}, false, list))

	for name, c := range map[string]struct {
		edit func(*View)
		may  bool
	}{
		"alone":                    {func(*View) {}, true},
		"with its own member down": {func(v *View) { v.Members[0].Health = quorum.Silent }, true},
		"with another down":        {func(v *View) { v.Members[1].Health = quorum.Silent }, false},
		"as another catches up":    {func(v *View) { v.Turns.Rotation.Restarting = "b" }, false},
		"as another is upgraded":   {func(v *View) { v.Turns.Upgrade.Restarting = "b" }, false},
		"after that":               {func(v *View) { v.Turns.Upgrade.Restarting, v.Turns.UpgradeAge = "b", restart.TurnTime }, true},
	} {
		v := newView(3, 3)
		v.Turns.Rotation.AgentTrust = "cas"
		c.edit(&v)
		next, may := MayCatchUp("a", v.Turns, v.Members)
		require.Equal(t, c.may, may, name)
		require.Equal(t, restart.Rotation{Restarting: "a", AgentTrust: "cas"}, next, name)
	}
}
