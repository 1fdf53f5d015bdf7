package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// waitReplaced waits until a server has a voter other than old, and the cluster is well again.
func waitReplaced(t *testing.T, through, s *harness.Server, old harness.Member) {
	t.Helper()
	harness.Eventually(t, s.Name+" has a new voter", func(ctx context.Context) error {
		members, err := through.Members(ctx)
		now, absent := members.Of(s)
		return harness.Expect(absent == nil && now.ID != old.ID && !now.Learner, "%+v, %v", members, err)
	})
	s.WaitLog(t, "Moved the data of former member "+old.Name)
	harness.Eventually(t, "all is well", s.Exits(0, status))
}

func TestAFlippedBitHeals(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = append(harness.StartS3(t).Flags("backups"), "--etcd-hash-check-interval=1s", "--etcd-snapshot-delta-period=200ms", "--etcd-snapshot-reconcile-interval=5s")
	cluster.Grow(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := cluster.Three()

	for _, leader := range []*harness.Server{b, c} {
		harness.Step(t, "while "+leader.Name+" leads", func(t *testing.T) {
			leader.MakeLeader(t)
			text, old := "a value under "+leader.Name, c.Member(t)
			value := a.PutText(t, leader.Name, text)
			writer := a.StartWriter(t, 20)
			writer.WaitMore(t, 10)
			c.FlipBit(t, text)
			waitReplaced(t, a, c, old)
			writes := writer.Stop()
			require.Empty(t, writes.Failed())
			a.RequireStored(t, writes...)
			require.Equal(t, value, c.GetKey(t, leader.Name))
			if leader == b { // a leader that restarts may not get to send it
				harness.Eventually(t, "its Node has an Event", a.Exits(0, []string{"kubectl", "events", "--for", "node/c"}, "MemberCorrupt", old.Name))
			}
		})
	}

	harness.Step(t, "a snapshot that it took meanwhile is marked, and a restore does without it", func(t *testing.T) {
		// Without b no majority can agree, so c keeps its data for as long as the test needs.
		old, value := c.Member(t), a.PutText(t, "key", "a value in a snapshot")
		a.MakeLeader(t)
		require.Equal(t, value, b.GetKey(t, "key"))
		b.Stop(t)
		c.FlipBit(t, "a value in a snapshot")
		harness.Eventually(t, "status says that nothing can be done", a.Exits(1, status, old.Name, "no majority agrees, so nothing was changed"))
		harness.Eventually(t, "the metric says so", a.HasMetric(t, "quorate_etcd_contents_differ 1"))
		snapshot := strings.Fields(c.Quorate(t, "etcd-snapshot", "save"))[1]
		require.Equal(t, old, c.Member(t))

		b.Start(t)
		waitReplaced(t, a, c, old)
		harness.Eventually(t, "the metric is back", a.HasMetric(t, "quorate_etcd_contents_differ 0"))
		for _, store := range []string{"file", "s3"} {
			require.Regexp(t, "Suspect: "+store+"://.*"+filepath.Base(snapshot), c.Quorate(t, "etcd-snapshot", "ls"))
		}
		require.Contains(t, c.Quorate(t, "etcd-snapshot", "verify", snapshot), "may have been corrupt")
		later := a.PutKey(t, "later", "yes")
		c.WaitBackedUp(t, "file://", later)
		c.WaitBackedUp(t, "s3://", later)
		require.NotContains(t, c.Quorate(t, "etcd-snapshot", "verify", c.Path("server/db/snapshots")), "corrupt")
		harness.Eventually(t, "S3 goes on from a new snapshot too", func(ctx context.Context) error {
			r, err := c.Try(ctx, "etcd-snapshot", "verify")
			return harness.Expect(err == nil && r.Code == 0 && !strings.Contains(r.Stdout, "corrupt"), "%+v, %v", r, err)
		})
	})

	harness.Step(t, "a rejoin does not copy a corrupt leader, and removing that one ends the wait", func(t *testing.T) {
		value := c.PutText(t, "key", "a value before a rejoin")
		a.MakeLeader(t)
		corrupt, removed, sound := a.Member(t), b.Member(t), c.Member(t)
		c.Quorate(t, "member", "remove", b.Name)
		b.Stop(t)
		a.FlipBit(t, "a value before a rejoin")
		b.Launch(t)
		b.WaitLog(t, "differ, and a change could spread or keep the wrong ones")
		harness.Eventually(t, "status says why", c.Exits(1, status, "no server can join", "quorate member remove"))
		harness.WaitVoters(t, c, a)
		snapshot := strings.Fields(a.Quorate(t, "etcd-snapshot", "save"))[1]

		c.Quorate(t, "member", "remove", a.Name)
		harness.WaitVoters(t, c, b)
		harness.Eventually(t, "its snapshot is marked", a.Exits(0, []string{"etcd-snapshot", "verify", snapshot}, "may have been corrupt"))
		a.Restart(t)
		waitReplaced(t, c, b, removed)
		waitReplaced(t, c, a, corrupt)
		require.Equal(t, sound, c.Member(t))
		for _, s := range cluster.Servers {
			require.Equal(t, value, s.GetKey(t, "key"))
		}
	})
}

func TestAServerThatWasRolledBackRejoins(t *testing.T) {
	t.Parallel()
	a, b, c := startEtcdOnly(t).Three()
	// age returns what puts c back to how it was before some writes.
	age := func(t *testing.T, leader *harness.Server) (rollBack func()) {
		c.Stop(t)
		rollBack = c.TakeImage(t)
		c.Start(t)
		leader.MakeLeader(t)
		var applied uint64
		for i := range 10 {
			c.PutKey(t, "key", fmt.Sprint(t.Name(), i))
			state, err := c.EtcdStatus(t.Context())
			require.NoError(t, err)
			applied = state.RaftAppliedIndex
		}
		// A server learns how far a member has come from its probes. A clean stop saves that.
		harness.Eventually(t, "a knows how far c has come", func(ctx context.Context) error {
			c.PutKey(t, "pulse", "")
			reached, err := a.LogReached(ctx, c.Member(t).Name)
			return harness.Expect(reached >= applied, "%d of %d: %v", reached, applied, err)
		})
		return rollBack
	}
	heals := func(t *testing.T, old harness.Member) {
		waitReplaced(t, a, c, old)
		require.Equal(t, t.Name()+"9", c.GetKey(t, "key"))
		require.Contains(t, c.Log(), "put back to an older copy")
		require.NotContains(t, c.Log(), "panic")
	}

	for name, leader := range map[string]*harness.Server{"a follower": a, "the leader": c} {
		harness.Step(t, name, func(t *testing.T) {
			old, rollBack := c.Member(t), age(t, leader)
			c.Kill(t)
			rollBack()
			c.Start(t)
			heals(t, old)
		})
	}

	harness.Step(t, "it starts first, and gives no other server a quorum", func(t *testing.T) {
		old, rollBack := c.Member(t), age(t, b)
		for _, s := range []*harness.Server{a, b, c} {
			s.Stop(t)
		}
		rollBack()
		c.Launch(t)
		c.WaitLog(t, "is waiting for a quorum")
		a.Launch(t)
		c.WaitLog(t, "is corrupt")
		a.WaitLog(t, "is waiting for a quorum")
		require.NotEqual(t, "1", a.Notified("READY"))
		b.Start(t)
		heals(t, old)
	})
}

func TestAStandbysBackupsAreSuspectOnceAVoterIsCorrupt(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{"--etcd-hash-check-interval=1s", "--etcd-snapshot-delta-period=200ms"}
	cluster.Grow(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := cluster.Three()
	harness.Eventually(t, "EtcdCluster is there", a.SpecIsMet(t))
	scale(t, a, 3)
	waitSize(t, cluster, 3)
	standby := cluster.Add(t, harness.EtcdOnly)
	standby.Start(t)
	a.Declare(t, `{"paused": true}`) // it stays one
	value := a.PutText(t, "key", "a value for a standby")
	a.MakeLeader(t)
	require.Equal(t, value, b.GetKey(t, "key"))
	b.Stop(t) // without it, nothing is healed before the snapshot is taken
	c.FlipBit(t, "a value for a standby")
	harness.Eventually(t, "it is found", a.Exits(1, status, "no majority agrees"))
	snapshot := strings.Fields(standby.Quorate(t, "etcd-snapshot", "save"))[1]

	b.Start(t)
	harness.Eventually(t, "the snapshot is marked", standby.Exits(0, []string{"etcd-snapshot", "verify", snapshot}, "may have been corrupt"))
	standby.WaitBackedUp(t, "file://", a.PutKey(t, "later", "yes"))
	harness.Eventually(t, "its backups go on from a new one", func(ctx context.Context) error {
		r, err := standby.Try(ctx, "etcd-snapshot", "verify")
		return harness.Expect(err == nil && r.Code == 0 && !strings.Contains(r.Stdout, "corrupt"), "%+v, %v", r, err)
	})
}
