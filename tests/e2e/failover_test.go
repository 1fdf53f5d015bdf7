package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

const logCampaign = "campaigns at once"

// No time is measured here. With this election timeout, raft by itself would replace no leader
// and end no write before the client has given up.
func TestALostLeaderIsReplacedWithoutRaftsTimeout(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{"--etcd-arg=election-timeout=16000"}
	cluster.Grow(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := cluster.Three()
	campaigns := func() int { return strings.Count(a.Log()+b.Log(), logCampaign) }
	ridesOut := func(t *testing.T, fault func(testing.TB)) {
		c.MakeLeader(t)
		writer, before := a.StartWriter(t, 50), campaigns()
		writer.WaitMore(t, 100)
		fault(t)
		writer.WaitMore(t, 100)
		writes := writer.Stop()
		require.Greater(t, campaigns(), before)
		for _, w := range writes.Failed() {
			require.ErrorContains(t, w.Err, "leader", "a write that was lost is told so")
		}
		a.RequireStored(t, writes...)
	}

	harness.Step(t, "killed", func(t *testing.T) {
		ridesOut(t, c.Kill)
		c.Start(t)
	})
	harness.Step(t, "frozen", func(t *testing.T) {
		ridesOut(t, c.Pause)
		c.Resume(t)
		harness.Eventually(t, "all is well", c.Exits(0, status))
	})
}

func TestCallsToAFrozenMemberAreEnded(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
	via := cluster.Add(t, harness.NoEtcd)
	via.Start(t)
	etcd := via.Etcd(t)
	read, err := etcd.Get(t.Context(), "key")
	require.NoError(t, err)
	var used *harness.Server
	for _, s := range cluster.Except(via) {
		if s.Member(t).ID == read.Header.MemberId {
			used = s
		}
	}
	cluster.Except(used)[0].MakeLeader(t)

	used.Pause(t)
	defer used.Resume(t)
	ctx, cancel := context.WithTimeout(t.Context(), harness.Deadline)
	defer cancel()
	written := make(chan error, 1)
	go func() {
		_, err := etcd.Put(ctx, "key", "value")
		written <- err
	}()
	_, err = etcd.Get(ctx, "key")
	require.NoError(t, err, "a read is repeated on another member")
	// The write succeeds only if the proxy had noticed before it was sent.
	if err := <-written; err != nil {
		require.ErrorContains(t, err, "has stopped answering", "it waited for the connection to time out")
	}
	via.WaitServing(t)
}
