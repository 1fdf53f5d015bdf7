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

// saveSnapshot takes a snapshot, and returns a copy of it with nothing beside it.
func saveSnapshot(t *testing.T, s *harness.Server) string {
	t.Helper()
	name := strings.Fields(s.Quorate(t, "etcd-snapshot", "save"))[1]
	lone := filepath.Join(t.TempDir(), name)
	harness.WriteFile(t, lone, harness.ReadFile(t, filepath.Join(s.Path(snapshotDir), name)))
	return lone
}

// copyBackups returns a copy of a server's backup folder.
func copyBackups(t *testing.T, s *harness.Server) string {
	t.Helper()
	folder := filepath.Join(t.TempDir(), "backups")
	require.NoError(t, os.CopyFS(folder, os.DirFS(s.Path(snapshotDir))))
	return folder
}

// startBackedUp starts servers that run etcd alone, and back up at once.
func startBackedUp(t *testing.T, servers int) *harness.Cluster {
	t.Helper()
	cluster := harness.New(t)
	cluster.Flags = []string{quickDeltas}
	for range servers {
		cluster.Grow(t, harness.EtcdOnly)
	}
	return cluster
}

func TestRestoreNeverDisplacesALiveQuorum(t *testing.T) {
	t.Parallel()
	cluster := startBackedUp(t, 1)
	a := cluster.Servers[0]
	early := saveSnapshot(t, a)
	cluster.Grow(t, harness.EtcdOnly, harness.EtcdOnly)
	_, b, c := cluster.Three()
	late := saveSnapshot(t, a)
	b.PutKey(t, "x", "acknowledged")
	a.Stop(t)
	a.Wipe(t)

	harness.Step(t, "the backup names the servers to ask", func(t *testing.T) {
		requireRestoreRefused(t, a, late, `still has a quorum.*to rejoin it.* --server https://127\.\S+ .*stop the others`)
	})
	harness.Step(t, "if it names none, the others keep their writes and both sides say so", func(t *testing.T) {
		a.Restore(t, early)
		a.Start(t)
		harness.Eventually(t, "b names its rival", b.Exits(1, status, "Another cluster", a.URL(harness.ServerPort), "--cluster-reset"))
		harness.Eventually(t, "a names its rival", a.Exits(1, status, "Another cluster", b.URL(harness.ServerPort), "--cluster-reset"))
		c.Restart(t)
		b.PutKey(t, "y", "acknowledged too")
		require.Equal(t, "acknowledged", c.GetKey(t, "x"))
	})
	harness.Step(t, "the command that status gives settles it", func(t *testing.T) {
		for _, s := range []*harness.Server{a, c, b} {
			s.Stop(t)
		}
		result := b.RunWith(t, "--cluster-reset")
		require.Zero(t, result.Code, result.Stderr)
		b.Start(t)
		a.Start(t)
		c.Start(t)
		harness.WaitVoters(t, b, a, c)
		require.Equal(t, "acknowledged too", a.GetKey(t, "y"))
		harness.Eventually(t, "all is well", a.Exits(0, status))
	})
}

func TestOldServersRejoinARestoreOnANewHost(t *testing.T) {
	t.Parallel()
	cluster := startBackedUp(t, 3)
	a, b, c := cluster.Three()
	a.PutKey(t, "key", "restored")
	snapshot := saveSnapshot(t, a)
	a.PutKey(t, "key", "dropped")
	for _, s := range cluster.Servers {
		s.Stop(t)
	}
	d := cluster.Add(t, harness.EtcdOnly)
	d.Join = ""
	d.Restore(t, snapshot)
	d.Start(t)

	for _, s := range []*harness.Server{a, b, c} {
		s.Launch(t)
	}
	harness.WaitVoters(t, d, a, b, c)
	require.Equal(t, "restored", b.GetKey(t, "key"))
	harness.Eventually(t, "all is well", a.Exits(0, status, "epoch 1"))
}

func TestACopyLeavesItsSourceAlone(t *testing.T) {
	t.Parallel()
	source := startBackedUp(t, 3)
	a, b, c := source.Three()
	members := harness.WaitVoters(t, a, b, c)
	a.WaitBackedUp(t, inFolder, a.PutKey(t, "key", "the source's"))

	staging := harness.New(t)
	x, y := staging.Add(t, harness.EtcdOnly), staging.Add(t, harness.EtcdOnly)
	// As if it had been given a source server's config file.
	x.Token, x.Join = source.Token, b.URL(harness.ServerPort)
	x.Flags = []string{quickDeltas, "--etcd-snapshot-dir", a.Path(snapshotDir)}
	x.Name, y.Name = "x", "y"

	harness.Step(t, "it runs beside the source, with keys of its own", func(t *testing.T) {
		require.Contains(t, x.Restore(t, a.Path(snapshotDir), "--cluster-reset-copy"), "It is a copy")
		x.Start(t)
		require.Equal(t, "the source's", x.GetKey(t, "key"))
		require.NotEqual(t, harness.ReadFile(t, a.Path(harness.FileServerCA)), harness.ReadFile(t, x.Path(harness.FileServerCA)))
		y.Token = source.Token
		harness.RequireRefused(t, y, "token is wrong")
		y.Token, _ = x.ReadToken(t, harness.FileToken)
		y.Start(t)
		harness.WaitVoters(t, x, y)
		for _, s := range []*harness.Server{x, a} {
			harness.Eventually(t, s.Name+" is healthy", s.Exits(0, status))
		}
		harness.Eventually(t, "a server that joined knows of the hold", y.Exits(0, status, "its workloads are held"))
	})
	harness.Step(t, "it keeps out of the source's backups", func(t *testing.T) {
		spans := x.WaitBackedUp(t, inFolder, x.PutKey(t, "key", "the copy's")).Spans
		require.Contains(t, spans[0].Store, "/copy-")
		require.Len(t, a.WaitBackedUp(t, inFolder, a.PutKey(t, "more", "")).Spans, 1)
	})
	harness.Step(t, "no command on it reaches the source", func(t *testing.T) {
		y.Stop(t)
		x.Stop(t)
		require.NoError(t, x.Exits(1, []string{"member", "remove", c.Name, "--timeout=2s"})(t.Context()))
		require.NoError(t, a.Lists(members)(t.Context()))
		require.Equal(t, "the source's", a.GetKey(t, "key"))
	})
	harness.Step(t, "nor does one on a plain restore that was only looked at", func(t *testing.T) {
		snapshot := saveSnapshot(t, a)
		for _, s := range source.Servers {
			s.Stop(t)
		}
		look := staging.Add(t, harness.EtcdOnly)
		look.Name, look.Token, look.Join = "look", source.Token, ""
		look.Restore(t, snapshot)
		look.Start(t)
		look.Stop(t)
		for _, s := range source.Servers {
			s.Launch(t)
		}
		c.WaitReady(t)
		require.NoError(t, look.Exits(1, []string{"member", "remove", c.Name, "--timeout=2s"})(t.Context()))
		require.NoError(t, a.Lists(members)(t.Context()))
	})
}

// asides returns the name of the member in each folder of data that was moved aside.
func asides(t *testing.T, s *harness.Server) (names []string) {
	t.Helper()
	files, err := filepath.Glob(s.Path("server/db/etcd-backup-*/name"))
	require.NoError(t, err)
	for _, file := range files {
		names = append(names, harness.ReadFile(t, file))
	}
	return names
}

func TestRepeatedMistakesKeepTheDataFromBefore(t *testing.T) {
	t.Parallel()
	cluster := startBackedUp(t, 1)
	a := cluster.Servers[0]
	original, snapshot := a.Member(t), saveSnapshot(t, a)

	harness.Step(t, "restore flags that stay in place restore once", func(t *testing.T) {
		a.Stop(t)
		a.Restore(t, snapshot)
		requireRestoreRefused(t, a, snapshot, "not started since.*config.yaml")
	})
	harness.Step(t, "four more restores", func(t *testing.T) {
		for range 4 {
			a.Start(t)
			a.Stop(t)
			a.Restore(t, snapshot)
		}
		require.Contains(t, asides(t, a), original.Name)
	})
	harness.Step(t, "four failed joins", func(t *testing.T) {
		a.Start(t)
		cluster.Grow(t, harness.EtcdOnly)
		b := cluster.Servers[1]
		voter := b.Member(t)
		b.Flags = []string{neverReady}
		for range 4 {
			a.Quorate(t, "member", "remove", b.Name)
			b.Kill(t)
			b.Launch(t)
			b.WaitLog(t, "Joined etcd as learner")
		}
		require.Contains(t, asides(t, b), voter.Name)
	})
}

func TestRotatedTokenStaysOutAfterARestore(t *testing.T) {
	t.Parallel()
	cluster := startBackedUp(t, 2)
	a, b := cluster.Servers[0], cluster.Servers[1]
	before := fmt.Sprint(a.PutKey(t, "key", "yesterday's"))
	lone := saveSnapshot(t, a)
	a.Quorate(t, "token", "rotate")
	current, _ := a.ReadToken(t, harness.FileToken)
	a.WaitBackedUp(t, inFolder, a.PutKey(t, "key", "today's"))
	harness.Eventually(t, "b has the new token", func(context.Context) error {
		theirs, _ := b.ReadToken(t, harness.FileToken)
		return harness.Expect(theirs == current, "the old one")
	})
	b.Stop(t)
	a.Stop(t)
	folder, joiner := copyBackups(t, a), cluster.Add(t, harness.EtcdOnly)
	requireOldOneOut := func(t *testing.T, s *harness.Server) {
		t.Helper()
		joiner.Join = s.URL(harness.ServerPort)
		harness.RequireRefused(t, joiner, "token is wrong")
		inForce, _ := s.ReadToken(t, harness.FileToken)
		require.Equal(t, current, inForce)
		require.Equal(t, "yesterday's", s.GetKey(t, "key"))
	}

	harness.Step(t, "a surviving data dir restores its whole span, with no token given", func(t *testing.T) {
		a.Token = ""
		require.Contains(t, a.Quorate(t, "etcd-snapshot", "verify", "--to", before), "Reached revision "+before)
		require.Contains(t, a.Restore(t, a.Path(snapshotDir), "--cluster-reset-restore-to", before), "the old one stays out")
		a.Start(t)
		requireOldOneOut(t, a)
		a.Stop(t)
	})
	harness.Step(t, "so does the current token on a new host", func(t *testing.T) {
		a.Wipe(t)
		a.Token = current
		require.Contains(t, a.Restore(t, folder, "--cluster-reset-restore-to", before), "the old one stays out")
		a.Start(t)
		requireOldOneOut(t, a)
		a.Stop(t)
	})
	harness.Step(t, "a lone snapshot cannot know and says so, until a server that knows rejoins", func(t *testing.T) {
		a.Wipe(t)
		a.Token = cluster.Token
		require.Contains(t, a.Restore(t, lone), "is valid again")
		a.Start(t)
		b.Start(t)
		a.WaitLog(t, "A token has been rotated")
		requireOldOneOut(t, a)
	})
}

func TestRestoreWorksOverADamagedDataDir(t *testing.T) {
	t.Parallel()
	a := startBackedUp(t, 1).Servers[0]
	a.PutKey(t, "key", "saved")
	snapshot := saveSnapshot(t, a)
	a.Stop(t)
	for _, file := range []string{"quorate.json", "server/state.json", "server/peers.json", "server/db/etcd/member/snap/db"} {
		harness.WriteFile(t, a.Path(file), "\x00garbage")
	}
	require.NoError(t, os.RemoveAll(a.Path("server/tls")))
	a.Restore(t, snapshot)
	a.Start(t)
	require.Equal(t, "saved", a.GetKey(t, "key"))
}

func TestRestoreShowsItsPlanAndAsksAtATerminal(t *testing.T) {
	t.Parallel()
	a := startBackedUp(t, 1).Servers[0]
	a.WaitBackedUp(t, inFolder, 1)
	first := a.PutKey(t, "key", "first")
	a.WaitBackedUp(t, inFolder, a.PutKey(t, "key", "second"))
	a.Stop(t)
	answer := func(text string) harness.Result {
		r, err := a.Shell(t.Context(), `echo "$ANSWER" | script -qec 'quorate server --cluster-reset `+
			`--cluster-reset-restore-path "$FOLDER" --cluster-reset-restore-to "$TO"' /dev/null`,
			"ANSWER="+text, "FOLDER="+a.Path(snapshotDir), fmt.Sprint("TO=", first))
		require.NoError(t, err)
		return r
	}

	before := harness.Fingerprint(t, a.DataDir)
	declined := answer("no")
	require.NotZero(t, declined.Code)
	require.Regexp(t, fmt.Sprintf(`(?s)About to restore revision %[1]d .*give --cluster-reset-restore-to %[1]dm.*This drops.*Go ahead.*not confirmed`, first), declined.Stdout)
	require.Equal(t, before, harness.Fingerprint(t, a.DataDir))

	require.Zero(t, answer("yes").Code)
	a.Start(t)
	require.Equal(t, "first", a.GetKey(t, "key"))
}
