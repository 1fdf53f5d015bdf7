package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// neverReady lets a learner catch up but not announce itself, so that it stays one.
const neverReady = "--etcd-arg=max-request-bytes=1"

func waitLearner(t *testing.T, through, s *harness.Server) (learner harness.Member) {
	t.Helper()
	harness.Eventually(t, s.Name+" has a learner with a log", func(ctx context.Context) error {
		ms, err := through.Members(ctx)
		learner, _ = ms.Of(s)
		logs, _ := filepath.Glob(s.Path(harness.FileMember + "/wal/*.wal"))
		return harness.Expect(learner.Learner && len(logs) > 0, "%+v, %v", ms, err)
	})
	return learner
}

func TestServersThatStartAtOnceAllGetIn(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	for range 5 {
		cluster.Add(t, harness.EtcdOnly).Launch(t)
	}
	for _, s := range cluster.Servers {
		s.WaitReady(t)
	}
	harness.WaitVoters(t, cluster.Servers...)
}

func TestAbandonedLearnerMakesWay(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly)
	a, b, c := cluster.Servers[0], cluster.Add(t, harness.EtcdOnly), cluster.Add(t, harness.EtcdOnly)
	b.Flags = []string{neverReady}
	b.Launch(t)
	learner := waitLearner(t, a, b)
	b.Kill(t)

	c.Start(t)
	c.WaitLog(t, learner.Name+" is still joining")
	b.Flags = nil
	b.Start(t)
	harness.WaitVoters(t, a, b, c)
}

func TestLearnerThatIsStuckIsEvicted(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly)
	a, b := cluster.Servers[0], cluster.Add(t, harness.EtcdOnly)
	b.Flags = []string{neverReady}
	b.Launch(t)
	learner := waitLearner(t, a, b)
	a.WaitLog(t, "remove "+learner.Name+" (Stalled)")
	b.WaitLog(t, "joining again")
	require.Empty(t, harness.Grep(b.Log(), harness.LogRemoved), "an eviction is not an operator's removal")
}

func TestServerThatLostItsDataReplacesItsMember(t *testing.T) {
	t.Parallel()
	cluster := startEtcdOnly(t)
	a, b, c := cluster.Three()
	a.PutKey(t, "kept", "yes")

	harness.Step(t, "a joiner", func(t *testing.T) {
		old := b.Member(t)
		b.Kill(t)
		b.Wipe(t)
		b.Start(t)
		harness.RequireNewMember(t, b, old)
		harness.WaitVoters(t, a, b, c)
	})

	harness.Step(t, "the first server founds no second cluster", func(t *testing.T) {
		old := a.Member(t)
		a.Kill(t)
		a.Wipe(t)
		harness.RequireRefused(t, a, `member at 127\.\S+ is calling`, "--server")
		a.Join = c.URL(harness.ServerPort)
		a.Start(t)
		harness.RequireNewMember(t, a, old)
		require.Equal(t, "yes", a.GetKey(t, "kept"))
	})

	harness.Step(t, "a copy of a live server's data dir displaces nothing", func(t *testing.T) {
		members, twin := harness.WaitVoters(t, a, b, c), cluster.Add(t, harness.EtcdOnly)
		c.Stop(t)
		require.NoError(t, os.CopyFS(twin.DataDir, os.DirFS(c.DataDir)))
		c.Start(t)
		twin.Name = c.Name
		result := twin.RunToExit(t)
		require.NotZero(t, result.Code)
		require.Contains(t, result.Stderr, "is a copy")
		require.NoError(t, c.Lists(members)(t.Context()))
	})
}

func TestJoinerWaitsForADeadMemberToGo(t *testing.T) {
	t.Parallel()
	cluster := startSmall(t)
	a, b, c := cluster.Three()
	dead, d := c.Member(t), cluster.Add(t, harness.EtcdOnly)
	c.Kill(t)
	d.Launch(t)
	d.WaitLog(t, "while "+dead.Name+" is down; start that server, or run `quorate member remove "+dead.Name+"`")

	a.SetRemove(t, c.Name, "true")
	d.WaitReady(t)
	harness.WaitVoters(t, a, b, d)
}

func TestMemberFollowsItsServerToANewAddress(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdAndAPI)
	a := cluster.Servers[0]
	move := func(t *testing.T, s *harness.Server) harness.Member {
		member := s.Member(t)
		s.Stop(t)
		s.IP = cluster.NextIP()
		s.Start(t)
		require.Equal(t, member, s.Member(t))
		harness.Eventually(t, "the list has the new address", func(ctx context.Context) error {
			list, err := s.Etcdctl(ctx, "member", "list")
			return harness.Expect(strings.Contains(list, member.Name+", "+s.URL(harness.PeerPort)), "%s%v", list, err)
		})
		a.WaitNode(t, s.Name, harness.Describes(s, member))
		return member
	}
	harness.Step(t, "in a cluster of one", func(t *testing.T) { move(t, a) })
	harness.Step(t, "in a cluster of three, where a removal then finds it", func(t *testing.T) {
		cluster.Grow(t, harness.EtcdOnly, harness.EtcdOnly)
		c := cluster.Servers[2]
		member := move(t, c)
		a.SetRemove(t, c.Name, "true")
		a.WaitNode(t, c.Name, harness.ShowsRemoved(member))
		harness.RequireStaysOut(t, c)
	})
}

// scribble overwrites part of the first file that matches.
func scribble(t *testing.T, pattern string, offset int64, length int) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	file, err := os.OpenFile(paths[0], os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte(strings.Repeat("\xa5", length)), offset)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func TestCorruptMemberRejoinsOnlyIfTheOthersHaveQuorum(t *testing.T) {
	t.Parallel()
	a, b, c := startEtcdOnly(t).Three()
	a.PutKey(t, "kept", "yes")
	database, log := c.Path(harness.FileMember+"/snap/db"), c.Path(harness.FileMember+"/wal/*.wal")

	for name, damage := range map[string]func(*testing.T){
		"the database's header": func(t *testing.T) { scribble(t, database, 0, 8192) },
		"the database's pages":  func(t *testing.T) { scribble(t, database, 8192, 1<<20) },
		"a truncated database":  func(t *testing.T) { require.NoError(t, os.Truncate(database, 8192)) },
		"the log":               func(t *testing.T) { scribble(t, log, 300, 64) },
	} {
		harness.Step(t, name, func(t *testing.T) {
			old := c.Member(t)
			c.Stop(t)
			damage(t)
			c.Start(t)
			harness.RequireNewMember(t, c, old)
			require.Equal(t, "yes", c.GetKey(t, "kept"))
			c.WaitLog(t, "Moved the data of former member "+old.Name)
		})
	}

	harness.Step(t, "without a quorum nothing is touched", func(t *testing.T) {
		c.Stop(t)
		b.Stop(t)
		scribble(t, database, 0, 8192)
		before := harness.Fingerprint(t, c.Path("server/db"))
		result := c.RunToExit(t)
		require.NotZero(t, result.Code)
		require.Regexp(t, "corrupt.*left as it is.*--cluster-reset", result.Stderr)
		require.Equal(t, before, harness.Fingerprint(t, c.Path("server/db")))
	})
}

// So it is when a server joins, and the only other voter leaves, within a second.
func TestAVoterServesThoughItRemembersOnlyFormerMembers(t *testing.T) {
	t.Parallel()
	a := harness.Start(t, harness.EtcdOnly).Servers[0]
	member, peers := a.Member(t), a.Path("server/peers.json")
	id := fmt.Sprintf("%x", member.ID)
	harness.Eventually(t, "it remembers its member", func(context.Context) error {
		return harness.Expect(strings.Contains(harness.ReadFile(t, peers), id), "peers.json lacks %s", id)
	})
	a.Stop(t)
	harness.WriteFile(t, peers, strings.NewReplacer(id, "1", member.Name, "former-0123abcd").Replace(harness.ReadFile(t, peers)))
	a.Start(t)
	require.Equal(t, member, a.Member(t))
	harness.Eventually(t, "all is well", a.Exits(0, status))
}
