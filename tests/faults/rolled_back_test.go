package faults

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestARolledBackServerThatCannotAskPanicsOnlyOnce(t *testing.T) {
	t.Parallel()
	a, b, c := startWithDisks(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly).Three()
	a.MakeLeader(t)
	old := c.Member(t)
	c.Stop(t)
	rollBack := c.TakeImage(t)
	c.Start(t)
	// With b stopped, the write needs c's acknowledgement.
	b.Stop(t)
	a.PutKey(t, "key", "kept")
	b.Start(t)
	c.Kill(t)
	rollBack()

	nft(t, c, "add table ip cut; add chain ip cut out { type filter hook output priority 0; }; add rule ip cut out tcp dport 9345 drop")
	c.Launch(t)
	c.WaitLog(t, "panic: tocommit(")
	harness.Eventually(t, "it has exited", func(context.Context) error { return harness.Expect(!c.Running(), "it runs") })
	require.FileExists(t, c.Path("server/db/etcd/corrupt"))

	nft(t, c, "delete table ip cut")
	c.Start(t)
	harness.RequireNewMember(t, c, old)
	require.Equal(t, "kept", c.GetKey(t, "key"))
}
