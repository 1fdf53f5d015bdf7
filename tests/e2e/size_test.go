package e2e

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/tests/harness"
)

var quickThresholds = []string{"--etcd-member-heartbeat-interval=500ms", "--etcd-member-unknown-threshold=2s", "--etcd-member-notready-threshold=2s"}

// startFive returns three voters and two standbys. The first apis of them serve the API.
func startFive(t *testing.T, apis int, flags ...string) *harness.Cluster {
	t.Helper()
	cluster := harness.New(t)
	cluster.Flags = flags
	for i := range 5 {
		role := harness.EtcdOnly
		if i < apis {
			role = harness.EtcdAndAPI
		}
		if i < 3 {
			cluster.Grow(t, role)
			continue
		}
		a := cluster.Servers[0]
		harness.Eventually(t, "EtcdCluster is there", a.SpecIsMet(t))
		scale(t, a, 3)
		harness.Eventually(t, "the size is on record", a.SpecIsMet(t))
		standby := cluster.Add(t, role)
		standby.Start(t)
		a.WaitNode(t, standby.Name, harness.IsReady, harness.Lacks(harness.AnnotationMemberName))
	}
	return cluster
}

func scale(t *testing.T, via *harness.Server, size int) (warnings string) {
	t.Helper()
	r, err := via.Try(t.Context(), "kubectl", "scale", "etcdcluster/default", fmt.Sprint("--replicas=", size))
	require.NoError(t, err)
	require.Zero(t, r.Code, r.Stderr)
	return r.Stderr
}

// waitSize waits until there are so many voters and every other server is a standby, and returns the voters.
func waitSize(t *testing.T, cluster *harness.Cluster, size int) (voters []*harness.Server) {
	t.Helper()
	a := cluster.Servers[0]
	harness.Eventually(t, fmt.Sprint("the size is ", size), a.SpecIsMet(t))
	harness.Eventually(t, "the counts agree", a.EtcdClusterShows(t, "{.status.desiredVoters} {.status.voters} {.status.readyVoters}", fmt.Sprintf("^%[1]d %[1]d %[1]d$", size)))
	harness.Eventually(t, "the rest are standbys", a.EtcdClusterShows(t, `{.status.servers[?(@.role=="Standby")].node}`, fmt.Sprintf(`^(\w ?){%d}$`, len(cluster.Servers)-size)))
	members, err := a.Members(t.Context())
	require.NoError(t, err)
	for _, s := range cluster.Servers {
		if _, err := members.Of(s); err == nil {
			voters = append(voters, s)
		}
	}
	require.Len(t, members, size)
	return voters
}

func leaderOf(t *testing.T, via *harness.Server) (leader *harness.Server) {
	t.Helper()
	harness.Eventually(t, "there is a leader", func(ctx context.Context) (err error) {
		leader, err = via.Leader(ctx)
		return err
	})
	return leader
}

// crashLeader kills the leader, starts it again, and waits until it is ready.
func crashLeader(t *testing.T, via *harness.Server) {
	t.Helper()
	leader := leaderOf(t, via)
	leader.Kill(t)
	leader.Start(t)
}

func TestClusterFollowsItsSize(t *testing.T) {
	t.Parallel()
	cluster := startFive(t, 1)
	a, b, c := cluster.Three()
	d, e := cluster.Servers[3], cluster.Servers[4]
	waitSize(t, cluster, 3)
	for s, zone := range map[*harness.Server]string{a: "x", b: "x", c: "y", d: "y", e: "z"} {
		a.PatchNode(t, s.Name, harness.Metadata{Labels: map[string]*string{corev1.LabelTopologyZone: &zone}})
	}

	harness.Step(t, "a standby keeps backups, from which the cluster can be restored", func(t *testing.T) {
		revision := a.PutKey(t, "key", "on a standby too")
		d.WaitBackedUp(t, "file://", revision)
		spare := harness.New(t).Add(t, harness.EtcdOnly)
		spare.Token = cluster.Token
		spare.Restore(t, d.Path(snapshotDir), "--cluster-reset-copy")
		require.Equal(t, "on a standby too", string(harness.ReadDatabase(t, spare.Path(harness.FileMember+"/snap/db"))["key"].GetValue()))
	})

	harness.Step(t, "planned changes fail no write, and spread over zones", func(t *testing.T) {
		b.MakeLeader(t)
		writer := a.StartWriter(t, 10)
		for _, step := range []struct {
			size   int
			voters []*harness.Server
		}{{5, cluster.Servers}, {3, []*harness.Server{b, c, e}}, {1, []*harness.Server{b}}, {3, []*harness.Server{b, c, e}}} {
			require.Empty(t, scale(t, a, step.size))
			require.True(t, slices.Equal(step.voters, waitSize(t, cluster, step.size)), "size %d", step.size)
		}
		writes := writer.Stop()
		require.Empty(t, writes.Failed())
		a.RequireStored(t, writes...)
		require.NoError(t, d.Exits(0, status, "3 desired, 3 voting, 3 ready", "Standby")(t.Context()))
	})
	harness.Step(t, "the leader is killed during each", func(t *testing.T) {
		writer := a.StartWriter(t, 10)
		for _, size := range []int{5, 3, 1, 3} {
			before, err := a.Members(t.Context())
			require.NoError(t, err)
			scale(t, a, size)
			harness.Eventually(t, "the change has begun", func(ctx context.Context) error {
				now, err := a.Members(ctx)
				return cmp.Or(err, harness.Expect(len(now) != len(before), "it has not"))
			})
			crashLeader(t, a)
			waitSize(t, cluster, size)
		}
		a.RequireStored(t, writer.Stop()...)
	})
	harness.Step(t, "odd sizes, and a pause", func(t *testing.T) {
		require.NoError(t, a.Exits(1, []string{"kubectl", "scale", "etcdcluster/default", "--replicas=8"}, "less than or equal to 7")(t.Context()))
		a.Declare(t, `{"paused": true}`)
		require.Contains(t, scale(t, a, 4), "an even size")
		harness.Eventually(t, "it is paused", a.ConditionIs(t, "Progressing", "^True Paused 3 of 4"))
		a.Declare(t, `{"paused": false, "size": 7}`)
		harness.Eventually(t, "it counts the missing", a.ConditionIs(t, "Progressing", "^True MissingServers 5 of 7 voters; servers missing: 2"))
		require.NoError(t, a.ConditionIs(t, "AllMembersReady", "^False")(t.Context()))
	})
	harness.Step(t, "a dead voter goes first, although the leader sorts last", func(t *testing.T) {
		e.MakeLeader(t)
		b.Kill(t)
		scale(t, a, 4)
		harness.WaitVoters(t, a, c, d, e)
	})
	harness.Step(t, "a reset pauses", func(t *testing.T) {
		for _, s := range []*harness.Server{c, d, e, a} {
			s.Kill(t)
		}
		require.Zero(t, a.RunWith(t, "--cluster-reset").Code)
		a.Start(t)
		b.Start(t)
		harness.Eventually(t, "it is paused", a.ConditionIs(t, "Progressing", "^True Paused 1 of 4"))
		status, err := a.Try(t.Context(), "status")
		require.NoError(t, err)
		_, next, found := strings.Cut(status.Stdout, "Next: to go on, `")
		require.True(t, found, status.Stdout)
		command, _, _ := strings.Cut(next, "`")
		a.Declare(t, `{"size": null}`)
		unpaused, err := a.Shell(t.Context(), command)
		require.NoError(t, err)
		require.Zero(t, unpaused.Code, unpaused.Stderr)
		harness.WaitVoters(t, a, b)
	})
}

func TestStandbysTakeSeats(t *testing.T) {
	t.Parallel()
	cluster := startFive(t, 1, quickThresholds...)
	a, b, c := cluster.Three()
	d, e := cluster.Servers[3], cluster.Servers[4]
	writer := a.StartWriter(t, 10)

	harness.Step(t, "a standby joins before an annotated voter goes", func(t *testing.T) {
		old := b.Member(t)
		b.MakeLeader(t)
		planned := a.StartWriter(t, 10)
		a.SetRemove(t, b.Name, "true")
		harness.Eventually(t, "the member is gone", func(ctx context.Context) error {
			members, err := a.Members(ctx)
			require.True(t, err != nil || len(slices.DeleteFunc(slices.Clone(members), func(m harness.Member) bool { return m.Learner })) >= 3, "%+v", members)
			return cmp.Or(err, harness.Expect(!slices.Contains(members, old), "%+v", members))
		})
		harness.WaitVoters(t, a, c, d)
		a.WaitNode(t, b.Name, harness.ShowsRemoved(old))
		harness.RequireStaysOut(t, b)
		require.Empty(t, planned.Stop().Failed())
		b.Restart(t)
		a.WaitNode(t, b.Name, harness.HasAnnotation(harness.AnnotationRemove, "false"), harness.Lacks(harness.AnnotationRemovedName))
		require.Contains(t, b.Notified("STATUS"), "standby")
	})
	harness.Step(t, "an annotated standby stays out until it is restarted", func(t *testing.T) {
		a.SetRemove(t, b.Name, "true")
		b.WaitLog(t, "removed from etcd's reserve")
		a.WaitNode(t, b.Name, harness.HasCondition(harness.ConditionRemoved, corev1.ConditionTrue, harness.ReasonRemoved))
	})
	harness.Step(t, "a killed voter is replaced, unless it is in maintenance", func(t *testing.T) {
		a.PatchNode(t, c.Name, harness.Metadata{Annotations: map[string]*string{"quorate.dev/maintenance": new("true")}})
		members := harness.WaitVoters(t, a, c, d)
		c.MakeLeader(t)
		c.Kill(t)
		harness.Eventually(t, "it is NotReady", a.EtcdClusterShows(t, `{.status.members[?(@.node=="c")].state}`, "NotReady"))
		harness.Consistently(t, "it stays", reactionTime, a.Lists(members))
		a.PatchNode(t, c.Name, harness.Metadata{Annotations: map[string]*string{"quorate.dev/maintenance": nil}})
		harness.WaitVoters(t, a, d, e)
	})
	harness.Step(t, "without a standby a dead voter stays", func(t *testing.T) {
		members := harness.WaitVoters(t, a, d, e)
		a.MakeLeader(t)
		d.Pause(t)
		harness.Eventually(t, "it is NotReady", a.EtcdClusterShows(t, `{.status.members[?(@.node=="d")].state}`, "NotReady"))
		harness.Consistently(t, "it stays", reactionTime, a.Lists(members))
		c.Start(t)
		harness.WaitVoters(t, a, c, e)
		d.Resume(t)
		b.Restart(t)
		waitSize(t, cluster, 3)
		require.NotContains(t, d.Log(), harness.LogRemoved, "a host that returns is a standby")
	})
	a.RequireStored(t, writer.Stop()...)
}
