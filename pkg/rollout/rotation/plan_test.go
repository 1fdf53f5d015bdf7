package rotation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// newView has servers a, b, c... with old keys, of which the first are healthy voters. a leads.
func newView(servers, voters int) view {
	v := view{want: "new", leader: 1, skippable: true}
	for i := range servers {
		node := string(rune('a' + i))
		v.servers = append(v.servers, Server{node, Report{Running: "old", Stored: "new", Encryption: model.EncryptionOff}})
		if i < voters {
			v.members = append(v.members, quorum.Member{ID: quorum.ID(i + 1), Name: node + "-0000000" + fmt.Sprint(i), Health: quorum.Healthy})
		}
	}
	return v
}

func TestNext(t *testing.T) {
	for name, c := range map[string]struct {
		edit          func(*view)
		restart, says string
	}{
		"a follower goes first":               {func(*view) {}, "b", "servers left: 3"},
		"the leader goes last":                {func(v *view) { v.servers[1].Running, v.servers[2].Running = "new", "new" }, "a", "left: 1"},
		"but before one without an API":       {func(v *view) { v.servers[1].Encryption, v.servers[2].Running = model.NoAPIServer, "new" }, "a", "left: 2"},
		"the last leader's order stands":      {func(v *view) { v.restarting = "c" }, "c", ""},
		"one that its keys keep unready":      {func(v *view) { v.servers[2].Unready = "no API" }, "c", ""},
		"the last one must be ready":          {func(v *view) { v.servers[1].Running, v.servers[1].Unready = "new", "starting" }, "", "b to be ready: starting"},
		"and its member healthy":              {func(v *view) { v.servers[1].Running, v.members[1].Health = "new", quorum.Lagging }, "", "member b-"},
		"a silent server is named":            {func(v *view) { v.servers[2].Report = Report{} }, "", "--without c"},
		"a server must have stored the keys":  {func(v *view) { v.servers[1].Stored = "old" }, "", "store the keys"},
		"a join goes first":                   {func(v *view) { v.members[2].Learner = true }, "", "member c-"},
		"a member that is left out is no use": {func(v *view) { v.servers, v.without = v.servers[:2], []string{"c"} }, "", "member c-"},
	} {
		v := newView(3, 3)
		c.edit(&v)
		require.Equal(t, c.restart, v.next().restart, name)
		require.Contains(t, v.next().message, c.says, name)
		require.False(t, v.next().agents, name)
	}
}

func TestAgentsFollowTheServers(t *testing.T) {
	v := newView(1, 1)
	v.agentsBehind = []string{"d"}
	require.Equal(t, "a", v.next().restart)
	v.servers[0].Running = "new"
	require.True(t, v.next().agents)
	v.agentsBehind = nil
	require.Zero(t, v.next())
}

// Members fail and recover, and leaders change, while a phase is rolled out.
func TestNoRestartCostsTheQuorum(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 17))
		voters := 1 + random.IntN(5)
		v := newView(voters+random.IntN(3), voters)
		for round := 0; v.next() != (step{}); round++ {
			require.Less(t, round, 2000, "seed %d never ends", seed)
			i := random.IntN(len(v.servers))
			switch s := v.next(); {
			case s.restart != "" && random.IntN(2) == 0:
				i = slices.IndexFunc(v.servers, func(o Server) bool { return o.Node == s.restart })
				require.False(t, slices.ContainsFunc(v.servers, func(o Server) bool { return o.Running == "" }), "seed %d: two at once", seed)
				if v.restarting, v.servers[i].Report = s.restart, (Report{}); i < voters {
					v.members[i].Health = quorum.Silent
					healthy := len(v.members.Filter(quorum.Member.Dependable))
					require.GreaterOrEqual(t, healthy, min(voters-1, quorum.Majority(voters)), "seed %d", seed)
				}
			case v.servers[i].Running == "":
				v.servers[i].Report = Report{Running: "new", Stored: "new"}
			case i < voters && random.IntN(5) == 0:
				v.members[i].Health = quorum.Lagging
			case i < voters:
				v.members[i].Health, v.leader = quorum.Healthy, v.members[i].ID
			}
		}
	}
}
