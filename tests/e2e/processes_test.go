package e2e

import (
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestServerLooksAfterItsChildren(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	a := cluster.Add(t, harness.Full)
	// The environment is what children would inherit by default.
	a.Env = []string{"QUORATE_TOKEN=" + cluster.Token, "K3S_TOKEN=" + cluster.Token}
	a.Start(t)
	a.WaitLeaseRenewed(t, harness.ControllerManager)
	holder := a.WaitLeaseRenewed(t, harness.Scheduler)
	names := []string{harness.APIServer, harness.ControllerManager, harness.Scheduler}

	harness.Step(t, "all bind the node IP alone", func(t *testing.T) { requireBindsOwnAddress(t, a) })

	harness.Step(t, "none is told a token", func(t *testing.T) {
		_, agentPassword := a.ReadToken(t, harness.FileAgentToken)
		for _, name := range names {
			invocation := a.WaitChild(t, name).Invocation(t)
			require.Contains(t, invocation, a.DataDir)
			require.NotContains(t, invocation, cluster.Token)
			require.NotContains(t, invocation, agentPassword)
		}
	})

	harness.Step(t, "one that is killed is started again", func(t *testing.T) {
		require.Equal(t, holder, a.WaitLeaseRenewed(t, harness.Scheduler), "the scheduler restarted unasked")
		members, old := harness.WaitVoters(t, a), a.WaitChild(t, harness.APIServer)
		require.NoError(t, old.Kill())
		harness.Eventually(t, "the API server has died", old.Gone)
		require.NoError(t, a.Lists(members)(t.Context()), "etcd must not die with a child")
		require.NotEqual(t, old.PID, a.WaitChild(t, harness.APIServer).PID)
		a.WaitReady(t)
		a.WaitServing(t)
	})

	harness.Step(t, "all die with a server that is killed", func(t *testing.T) {
		var children []harness.Child
		for _, name := range names {
			children = append(children, a.WaitChild(t, name))
		}
		a.Kill(t)
		for _, child := range children {
			require.NoError(t, child.Gone(t.Context()))
		}
	})
}

func TestLeaderHandsOverWhenStopped(t *testing.T) {
	t.Parallel()
	a, b, c := harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly).Three()
	members := harness.WaitVoters(t, a, b, c)
	successors := []uint64{b.Member(t).ID, c.Member(t).ID}
	a.MakeLeader(t)

	a.Stop(t)
	// No waiting: without a hand-over the others would follow a until their election timeout.
	status, err := b.EtcdStatus(t.Context())
	require.NoError(t, err)
	require.Contains(t, successors, status.Leader)

	a.Start(t)
	require.NoError(t, a.Lists(members)(t.Context()), "a stop is not a removal")
}

// A peer that is cut off while it connects leaves such a connection behind.
func TestConnectionsThatSayNothingDoNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdAndAPI)
	a, b := cluster.Servers[0], cluster.Add(t, harness.NoEtcd)
	b.Start(t)
	for _, s := range []*harness.Server{b, a} {
		listeners := s.Listeners(t)
		require.Contains(t, fmt.Sprint(listeners), s.Addr(harness.EtcdPort))
		for _, address := range listeners {
			conn, err := net.Dial("tcp", address.String())
			require.NoError(t, err)
			t.Cleanup(func() { _ = conn.Close() })
		}
		s.Stop(t)
	}
}
