package e2e

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/tests/harness"
)

// patientVoters keeps two servers from losing each other to the other tests' load.
const patientVoters = "--etcd-arg=election-timeout=5000"

// startTwo returns two servers, of which a serves the API, and a witness that spec.witness has yet to name.
func startTwo(t *testing.T, cluster *harness.Cluster, second harness.Role) (a, b, w *harness.Server) {
	t.Helper()
	cluster.Flags = append(cluster.Flags, patientVoters)
	cluster.Grow(t, harness.EtcdAndAPI, second)
	a, b = cluster.Servers[0], cluster.Servers[1]
	w = cluster.Add(t, harness.Witness).AsWitness(t, a)
	w.Name = "w"
	w.Start(t)
	harness.Eventually(t, "EtcdCluster is there", a.SpecIsMet(t))
	return a, b, w
}

// takesNoWrite asserts that a server says why, and that it is so.
func takesNoWrite(t *testing.T, s *harness.Server, why string) {
	t.Helper()
	harness.Eventually(t, s.Name+" says why it takes no write", s.Exits(2, status, why))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.PutResponse, error) {
		return c.Put(ctx, "refused", "")
	})
	require.Error(t, err)
}

func TestEitherOfTwoServersGoesOnAlone(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.UseFailpoints(t)
	a, b, w := startTwo(t, cluster, harness.EtcdOnly)
	startB := func(t testing.TB) { b.Start(t) }

	harness.Step(t, "status advises a witness, and counts it once it is true", func(t *testing.T) {
		harness.Eventually(t, "it advises one", a.Exits(0, status, "can take 0 failures", `"witness": {"name"`))
		require.NoError(t, a.Exits(1, []string{"member", "ok-to-stop", b.Name}, "witness")(t.Context()))
		a.Declare(t, `{"witness": {"name": "nobody"}}`)
		harness.Eventually(t, "it names the mistake", a.Exits(1, status, "can take 0 failures", "witness nobody cannot be used"))
		require.NoError(t, a.Exits(1, []string{"kubectl", "patch", "etcdcluster/default", "--type=merge", "-p", `{"spec": {"witness": {"s3": true}}}`}, "either a name or s3")(t.Context()))
		a.NameWitness(t, `{"name": "w"}`)
		harness.Eventually(t, "EtcdCluster says so", a.EtcdClusterShows(t, "{.status.faultTolerance} {.status.witness.name}", "^1 w$"))
		harness.Eventually(t, "either may stop", a.Exits(0, []string{"member", "ok-to-stop", b.Name}))
	})

	harness.Step(t, "the witness has no key of the cluster's, and answers only servers", func(t *testing.T) {
		stored := harness.ReadFile(t, w.Path("witness/state.json"))
		require.Equal(t, 1, strings.Count(stored, "BEGIN EC PRIVATE KEY"))
		require.NotContains(t, stored, w.Token[strings.LastIndex(w.Token, ":")+1:])
		require.NoDirExists(t, w.Path("agent"))
		require.Empty(t, w.Children())
		twin := cluster.Add(t, harness.Witness).AsWitness(t, a)
		twin.Name = w.Name
		harness.RequireRefused(t, twin, "witness w is running at")
		twin.Name = b.Name
		harness.RequireRefused(t, twin, "is a Node's")
		twin.Token = strings.TrimSpace(harness.ReadFile(t, a.Path(harness.FileToken)))
		harness.RequireRefused(t, twin, "that is the server token")
	})

	for name, fault := range map[string][2]func(testing.TB){"killed": {b.Kill, startB}, "frozen": {b.Pause, b.Resume}, "stopped": {b.Stop, startB}} {
		for role, leader := range map[string]*harness.Server{"the leader": b, "the follower": a} {
			harness.Step(t, role+" is "+name, func(t *testing.T) {
				leader.MakeLeader(t)
				a.WaitPaired(t)
				own, old, revision := a.Member(t), b.Member(t), a.PutKey(t, "before", name)
				requireEachWriteOnce(t, a, fault[0], func(t testing.TB) {
					harness.WaitVoters(t, a)
					harness.Eventually(t, "status says who is missing", a.Exits(1, status, "has gone on without b"))
					fault[1](t)
				})
				a.WaitPaired(t)
				harness.RequireNewMember(t, b, old)
				require.Equal(t, own, a.Member(t))
				require.Less(t, b.PutKey(t, "after", name)-revision, int64(100_000), "revisions go on")
				require.NotContains(t, b.Log(), harness.LogRemoved)
			})
		}
	}

	harness.Step(t, "the server that has just rejoined outlives the other", func(t *testing.T) {
		a.Kill(t)
		harness.WaitVoters(t, b)
		a.Start(t)
		a.WaitPaired(t)
	})

	harness.Step(t, "a stale server does not serve, and is not reset unasked", func(t *testing.T) {
		b.Kill(t)
		harness.WaitVoters(t, a)
		a.PutKey(t, "alone", "kept")
		a.Kill(t)
		w.Restart(t)
		b.Launch(t)
		takesNoWrite(t, b, "a has gone on alone")
		b.Stop(t)
		requireResetRefused(t, b, "witness w says that the other server has gone on alone")
		// Without --cluster-reset-accept-loss, a restore of the latest state is no way round that.
		requireResetRefused(t, b, "has gone on alone|goes further", "--cluster-reset-restore-path", b.Path("server/db/snapshots"))
		b.Launch(t)
		a.Start(t)
		a.WaitPaired(t)
		require.Equal(t, "kept", b.GetKey(t, "alone"))
	})

	harness.Step(t, "a winner that is killed at once goes on after its start", func(t *testing.T) {
		cluster.Arm(t, "witness-won")
		a.Kill(t)
		b.WaitLog(t, harness.LogFailpoint)
		harness.Eventually(t, "b has died", func(context.Context) error { return harness.Expect(!b.Running(), "it runs") })
		b.Start(t)
		harness.WaitVoters(t, b)
		a.Start(t)
		a.WaitPaired(t)
	})

	harness.Step(t, "a witness that is lost, wiped or slow", func(t *testing.T) {
		requireEachWriteOnce(t, a, func(t testing.TB) {
			w.Kill(t)
			require.NoError(t, a.Exits(1, status, "can take 0 failures", "witness w cannot be used")(t.Context()))
		}, func(t testing.TB) {
			w.Wipe(t)
			w.Start(t)
			a.WaitPaired(t)
		})
		w.Pause(t)
		b.Kill(t)
		takesNoWrite(t, a, "cannot go on without b")
		w.Resume(t)
		harness.WaitVoters(t, a)
		b.Start(t)
		a.WaitPaired(t)
	})

	harness.Step(t, "a witness that has restarted grants nothing", func(t *testing.T) {
		w.Kill(t)
		b.Kill(t)
		w.Start(t)
		takesNoWrite(t, a, "the witness has restarted")
		b.Start(t)
		a.WaitPaired(t)
	})

	harness.Step(t, "a server that has started goes on alone only by a reset", func(t *testing.T) {
		a.PutKey(t, "together", "kept")
		w.Pause(t)
		a.Kill(t)
		b.Kill(t)
		w.Resume(t)
		a.Launch(t)
		takesNoWrite(t, a, "cannot tell whether its disk is the latest")
		a.Stop(t)
		require.Zero(t, a.RunWith(t, "--cluster-reset").Code)
		a.Start(t)
		b.Start(t)
		a.WaitPaired(t)
		require.Equal(t, "kept", b.GetKey(t, "together"))
	})

	harness.Step(t, "with the current server and the witness lost, a reset takes the operator's word", func(t *testing.T) {
		a.Kill(t)
		harness.WaitVoters(t, b)
		b.Kill(t)
		w.Kill(t)
		requireResetRefused(t, a, "witness w cannot say whether the other server has gone on alone")
		require.Zero(t, a.RunWith(t, "--cluster-reset", "--cluster-reset-accept-loss").Code)
		a.Start(t)
		require.Equal(t, "kept", a.GetKey(t, "together"))
	})
}

func TestTwoServersAndAWitnessThroughPlannedChanges(t *testing.T) {
	t.Parallel()
	next, releases := harness.NextRelease(t)
	cluster := harness.New(t)
	cluster.Flags = []string{"--release-source=" + releases}
	a, b, _ := startTwo(t, cluster, harness.EtcdAndAPI)
	a.NameWitness(t, `{"name": "w"}`)

	harness.Step(t, "a removed server stays out, however it was removed", func(t *testing.T) {
		old := b.Member(t)
		a.SetRemove(t, b.Name, "true")
		harness.RequireStaysOut(t, b)
		harness.Rejoin(t, a, b, old)
		a.MakeLeader(t)
		a.WaitPaired(t)
		id := b.Member(t).ID
		harness.Eventually(t, "etcdctl removes it", func(ctx context.Context) error {
			_, err := harness.AskEtcd(ctx, a, func(ctx context.Context, c *clientv3.Client) (*clientv3.MemberRemoveResponse, error) {
				return c.MemberRemove(ctx, id)
			})
			return err
		})
		harness.RequireStaysOut(t, b)
		harness.WaitVoters(t, a)
		require.NotContains(t, a.Log()+b.Log(), harness.LogAlone)
		b.Restart(t)
		a.WaitPaired(t)
	})

	harness.Step(t, "a rotation fails no write through the other server", func(t *testing.T) {
		writers := map[*harness.Server]*harness.Writer{a: a.StartWriter(t, 5), b: b.StartWriter(t, 5)}
		a.Rotate(t, nil, "secrets-encrypt", "rotate-keys")
		a.WaitPaired(t)
		for s, writer := range writers {
			writes := writer.Stop()
			s.RequireStored(t, writes...)
			require.Empty(t, s.OutsideRestarts(t, writes).Failed(), "through %s", s.Name)
		}
	})

	harness.Step(t, "nor does an upgrade", func(t *testing.T) {
		writers := map[*harness.Server]*harness.Writer{a: a.StartWriter(t, 5), b: b.StartWriter(t, 5)}
		a.Declare(t, `{"version": "`+nextVersion+`"}`)
		a.WaitLog(t, "Restarting as release")
		b.WaitLog(t, "Restarting as release")
		harness.Eventually(t, "all is done", a.SpecIsMet(t))
		requireRun(t, next, a, b)
		a.WaitPaired(t)
		for s, writer := range writers {
			writes := writer.Stop()
			s.RequireStored(t, writes...)
			for _, w := range writes.Failed() {
				require.True(t, w.End.After(loggedAt(t, s, "Restarting as release")) && w.Start.Before(loggedAt(t, s, "quorate is ready")), "through %s: %+v", s.Name, w)
			}
		}
	})

	harness.Step(t, "three voters need no witness, and a standby takes a lost one's place", func(t *testing.T) {
		c := cluster.Add(t, harness.EtcdOnly)
		c.Binary = next
		c.Start(t)
		members := harness.WaitVoters(t, a, b, c)
		c.Kill(t)
		harness.Consistently(t, "the dead voter stays", reactionTime, a.Lists(members))
		scale(t, a, 2)
		harness.WaitVoters(t, a, b)
		c.Start(t)
		a.WaitPaired(t)
		b.Kill(t)
		harness.WaitVoters(t, a, c)
		a.WaitPaired(t)
	})
}

func TestAWitnessFollowsItsClusterThroughNewCAsAndAMove(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	a, b, _ := startTwo(t, cluster, harness.EtcdOnly)
	a.NameWitness(t, `{"name": "w"}`)
	a.Rotate(t, nil, rotateCA()...)
	a.Rotate(t, nil, rotateCA("--finish", "--force")...)
	a.WaitPaired(t)

	a.PutKey(t, "key", "moved")
	x, y := cluster.Add(t, harness.EtcdAndAPI), cluster.Add(t, harness.EtcdOnly)
	x.Token = strings.TrimSpace(harness.ReadFile(t, a.Path(harness.FileToken)))
	x.Join, y.Join, y.Token = "", x.URL(harness.ServerPort), x.Token
	bundle := a.Path("../bundle")
	a.Quorate(t, harness.ExportArgs(bundle, x, y)...)
	b.WaitFenced(t, x)
	x.Quorate(t, x.ImportArgs(bundle)...)
	x.Start(t)
	y.Start(t)
	x.WaitPaired(t)
	x.Kill(t)
	harness.WaitVoters(t, y)
	require.Equal(t, "moved", y.GetKey(t, "key"))
}

func TestTheBucketAsAWitness(t *testing.T) {
	t.Parallel()
	s3, cluster := harness.StartS3(t), harness.New(t)
	careless := s3.Front(t, func(r *http.Request) (int, string) {
		if r.Method == http.MethodPut && r.Header.Get("If-Match") != "" {
			return http.StatusOK, "" // as if it had written whatever the object was
		}
		return 0, ""
	})
	cluster.Flags = append(s3.Flags("cluster"), patientVoters)
	cluster.Grow(t, harness.EtcdAndAPI)
	a, b := cluster.Servers[0], cluster.Add(t, harness.EtcdOnly)
	b.Flags = append(b.Flags, "--etcd-s3-endpoint", careless)
	b.Start(t)
	harness.Eventually(t, "EtcdCluster is there", a.SpecIsMet(t))
	a.Declare(t, `{"witness": {"s3": true}}`)
	harness.Eventually(t, "it is refused", a.Exits(1, status, "can take 0 failures", "does not honour conditional writes"))

	b.Flags = cluster.Flags
	b.Restart(t)
	a.WaitPaired(t)
	b.MakeLeader(t)
	requireEachWriteOnce(t, a, b.Kill, func(t testing.TB) { harness.WaitVoters(t, a) })
	a.Kill(t)
	requireResetRefused(t, b, "goes further|has gone on alone")
	b.Launch(t)
	takesNoWrite(t, b, "a has gone on alone")
	a.Start(t)
	a.WaitPaired(t)
	require.Contains(t, a.Quorate(t, "etcd-snapshot", "ls"), "s3://")
}

func TestACorruptServerDoesNotGoOnAlone(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{"--etcd-hash-check-interval=1s"}
	a, b, _ := startTwo(t, cluster, harness.EtcdOnly)
	a.NameWitness(t, `{"name": "w"}`)
	value := a.PutText(t, "key", "a value on two servers")
	require.Equal(t, value, b.GetKey(t, "key"))
	b.FlipBit(t, "a value on two servers")
	harness.Eventually(t, "status counts on neither", a.Exits(1, status, "can take 0 failures", "no majority agrees"))
	a.Kill(t)
	takesNoWrite(t, b, "may be the corrupt one")
}
