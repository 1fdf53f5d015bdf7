package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestJoining(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	a, b := cluster.Add(t, harness.EtcdOnly), cluster.Add(t, harness.EtcdOnly)

	harness.Step(t, "a server that cannot be reached is tried until it can", func(t *testing.T) {
		b.Launch(t)
		require.Contains(t, b.WaitLog(t, harness.LogUnreachable)[0], a.Addr(harness.ServerPort))
		harness.Consistently(t, "b keeps trying", reactionTime, b.Alive)
		require.Empty(t, b.Notified("READY"))

		a.Start(t)
		b.WaitReady(t)
		harness.WaitVoters(t, a, b)
	})

	harness.Step(t, "a bare password works with a warning", func(t *testing.T) {
		require.Len(t, b.WaitLog(t, harness.LogNotPinned), 1)
		tokenA, password := a.ReadToken(t, harness.FileToken)
		tokenB, _ := b.ReadToken(t, harness.FileToken)
		require.Equal(t, cluster.Token, password)
		require.Equal(t, tokenA, tokenB)
	})

	harness.Step(t, "a full token in K3s's variable works through a follower's port 6443", func(t *testing.T) {
		a.MakeLeader(t)
		token, _ := a.ReadToken(t, harness.FileToken)
		c := cluster.Add(t, harness.EtcdOnly)
		c.Token, c.Env, c.Join = "", []string{"K3S_TOKEN=" + token}, b.URL(harness.APIPort)
		c.Start(t)
		harness.WaitVoters(t, c, a, b)
		require.NotContains(t, c.Log(), harness.LogNotPinned)
	})
}
