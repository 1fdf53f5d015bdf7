package e2e

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/tests/harness"
)

func requireResetRefused(t *testing.T, s *harness.Server, pattern string, flags ...string) {
	t.Helper()
	before := harness.Fingerprint(t, s.Path("server/db/etcd"))
	result := s.RunWith(t, append([]string{"--cluster-reset"}, flags...)...)
	require.NotZero(t, result.Code)
	require.Regexp(t, pattern, result.Stderr)
	require.Equal(t, before, harness.Fingerprint(t, s.Path("server/db/etcd")))
}

func TestResetRecoversFromALostQuorum(t *testing.T) {
	t.Parallel()
	a, b, c := harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdAndAPI).Three()
	oldA, oldB := a.Member(t), b.Member(t)
	c.MakeLeader(t)
	a.Kill(t)
	c.SetRemove(t, b.Name, "true")
	c.WaitNode(t, b.Name, harness.ShowsNotRemoved(harness.ReasonWouldLoseQuorum))
	write := harness.Put(c.Kube(t))
	revision := b.PutKey(t, "last", "acknowledged")
	b.Kill(t)
	harness.Eventually(t, "c misses the quorum", func(context.Context) error {
		return harness.Expect(strings.Contains(c.Notified("STATUS"), "waiting for an etcd quorum"), "it says %q", c.Notified("STATUS"))
	})
	c.Stop(t)
	require.NotContains(t, c.Log(), process.LogSlowToStop, "a stop waited for requests that could not finish")

	began := time.Now()
	output := troubleshoot(t, "There is no quorum", c, "")
	require.Contains(t, output, "carry on as the old cluster", "it must warn of a split")
	kept, err := strconv.ParseInt(regexp.MustCompile(`up to revision (\d+)`).FindStringSubmatch(output)[1], 10, 64)
	require.NoError(t, err)
	require.GreaterOrEqual(t, kept, revision)
	harness.WaitVoters(t, c)
	c.RequireStored(t, write)
	require.Equal(t, "acknowledged", c.GetKey(t, "last"))
	require.Greater(t, c.PutKey(t, "new", "after the reset"), began.UnixMicro())
	_, err = c.Etcd(t).Get(t.Context(), "last", clientv3.WithRev(revision))
	require.ErrorIs(t, err, rpctypes.ErrCompacted)
	c.WaitNode(t, b.Name, harness.HasAnnotation(harness.AnnotationRemove, "false"), harness.Lacks(harness.ConditionRemoved),
		harness.HasCondition(harness.ConditionVoter, corev1.ConditionFalse, "NotAMember"))

	// Together, a and b are a quorum of the old cluster.
	a.Launch(t)
	b.Launch(t)
	for _, s := range []*harness.Server{a, b} {
		var read *clientv3.GetResponse
		harness.Eventually(t, s.Name+" answers a read", func(ctx context.Context) (err error) {
			read, err = harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
				return c.Get(ctx, "new", clientv3.WithSerializable())
			})
			return err
		})
		require.Len(t, read.Kvs, 1, "%s served the old data", s.Name)
	}
	a.WaitReady(t)
	b.WaitReady(t)
	harness.RequireNewMember(t, a, oldA)
	harness.RequireNewMember(t, b, oldB)
	harness.WaitVoters(t, c, a, b)
	harness.Eventually(t, "the status is healthy", a.Exits(0, status, "epoch 1"))
}

func TestResetIsRefusedWhereItWouldLoseWrites(t *testing.T) {
	t.Parallel()
	cluster := startEtcdOnly(t)
	a, b, c := cluster.Three()
	d := cluster.Add(t, harness.EtcdOnly)
	requireResetRefused(t, d, "holds no cluster")

	c.Stop(t)
	requireResetRefused(t, c, "still has a quorum")
	c.Start(t)
	a.Quorate(t, "member", "remove", c.Name)
	harness.RequireStaysOut(t, c)
	d.Flags = []string{neverReady}
	d.Launch(t)
	waitLearner(t, a, d)
	for _, s := range []*harness.Server{d, c, b, a} {
		s.Stop(t)
	}
	requireResetRefused(t, c, "was removed")
	requireResetRefused(t, d, "is a learner")

	harness.Step(t, "a second reset needs a start in between", func(t *testing.T) {
		a.IP = cluster.NextIP()
		require.Zero(t, a.RunWith(t, "--cluster-reset").Code)
		requireResetRefused(t, a, "not started since")
	})

	harness.Step(t, "rival resets are reported, and a further one settles it", func(t *testing.T) {
		require.Zero(t, b.RunWith(t, "--cluster-reset").Code)
		a.Start(t)
		b.Start(t)
		harness.Eventually(t, "a names its rival", a.Exits(1, status, "reset twice", b.URL(harness.ServerPort)))
		harness.WaitVoters(t, a)
		harness.WaitVoters(t, b)

		b.Stop(t)
		require.Zero(t, b.RunWith(t, "--cluster-reset").Code)
		b.Start(t)
		harness.RequireStaysOut(t, a)
		a.Restart(t)
		harness.WaitVoters(t, b, a)
	})
}
