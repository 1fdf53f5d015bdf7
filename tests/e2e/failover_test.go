package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

const logCampaign = "campaigns at once"

// No time is measured here. With this election timeout, raft by itself would replace no leader
// before the client has given up.
func TestALostLeaderIsReplacedWithoutRaftsTimeout(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{"--etcd-arg=election-timeout=16000"}
	cluster.Grow(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := cluster.Three()
	campaigns := func() int { return strings.Count(a.Log()+b.Log(), logCampaign) }
	ridesOut := func(t *testing.T, fault, repair func(testing.TB)) {
		c.MakeLeader(t)
		before := campaigns()
		requireEachWriteOnce(t, a, fault, repair)
		require.Greater(t, campaigns(), before)
	}

	harness.Step(t, "killed", func(t *testing.T) { ridesOut(t, c.Kill, func(t testing.TB) { c.Start(t) }) })
	harness.Step(t, "frozen", func(t *testing.T) {
		ridesOut(t, c.Pause, c.Resume)
		harness.Eventually(t, "all is well", c.Exits(0, status))
	})
}

// requireEachWriteOnce writes through via during a fault and its repair, after which a member may pass old writes on.
func requireEachWriteOnce(t *testing.T, via *harness.Server, fault, repair func(testing.TB)) {
	t.Helper()
	audit := via.StartAudit(t)
	for _, step := range []func(testing.TB){fault, repair} {
		audit.WaitMore(t, 10)
		step(t)
	}
	audit.WaitMore(t, 10)
	findings := audit.Stop(t)
	require.Empty(t, findings.Failed)
	require.Empty(t, findings.Wrong)
}

func TestAServerWithoutAMemberOutlivesTheOneThatItUses(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
	voters := slices.Clone(cluster.Servers)
	via := cluster.Add(t, harness.NoEtcd)
	via.Start(t)
	via.WaitServing(t)
	used := func(t *testing.T) (used, other *harness.Server) {
		harness.WaitVoters(t, voters...)
		id, err := via.ThroughProxy(t.Context())
		require.NoError(t, err)
		i := slices.IndexFunc(voters, func(s *harness.Server) bool { return s.Member(t).ID == id })
		require.NotEqual(t, -1, i)
		return voters[i], voters[(i+1)%len(voters)]
	}

	harness.Step(t, "a follower is frozen", func(t *testing.T) {
		s, other := used(t)
		other.MakeLeader(t)
		requireEachWriteOnce(t, via, s.Pause, s.Resume)
	})
	harness.Step(t, "the leader is killed", func(t *testing.T) {
		s, _ := used(t)
		s.MakeLeader(t)
		requireEachWriteOnce(t, via, s.Kill, func(t testing.TB) { s.Start(t) })
	})
}
