package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

const pin = "a-value-that-must-stay-secret"

func TestNoBackupHoldsASecretInTheClear(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{quickDeltas}
	cluster.Grow(t, harness.EtcdAndAPI)
	a, b := cluster.Servers[0], cluster.Add(t, harness.EtcdAndAPI)
	a.CreateSecret(t, "till", pin)
	a.WaitBackedUp(t, inFolder, a.PutKey(t, "last", "a-value-of-no-secret"))
	a.Quorate(t, "etcd-snapshot", "save")
	require.Empty(t, harness.FilesWith(t, a.DataDir, pin))
	require.GreaterOrEqual(t, len(harness.FilesWith(t, a.Path(snapshotDir), "a-value-of-no-secret")), 2, "the search reads snapshots and deltas")
	require.NotContains(t, a.Quorate(t, "status"), "Secrets")

	b.Flags = []string{"--secrets-encryption=false"}
	harness.RequireRefused(t, b, "--secrets-encryption=true")

	a.Stop(t)
	b.Join, b.Flags = "", nil
	b.Restore(t, a.Path(snapshotDir))
	b.Start(t)
	require.Equal(t, pin, b.ReadSecret(t, "till"))
	b.CreateSecret(t, "later", pin)
	b.RequireEncrypted(t, "later")
}

func TestSecretsInTheClearAreEncryptedAndErased(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.UseFailpoints(t)
	cluster.Flags = []string{quickDeltas}
	a, b := cluster.Add(t, harness.EtcdOnly), cluster.Add(t, harness.NoEtcd)
	prune := []string{"etcd-snapshot", "prune", "--unencrypted"}
	var old string

	harness.Step(t, "a server without the flag does as the cluster has recorded", func(t *testing.T) {
		a.Flags = []string{quickDeltas, "--secrets-encryption=false"}
		a.Start(t)
		b.Start(t)
		b.WaitServing(t)
		b.CreateSecret(t, "till", pin)
		b.CreateSecret(t, "gone", pin)
		b.Quorate(t, "kubectl", "delete", "secret", "gone")
		harness.Eventually(t, "status says so", a.Exits(0, status, "in the clear, because of --secrets-encryption=false on a"))
		old = snapshotOf(t, a, "old")
		b.Quorate(t, "etcd-snapshot", "save", "--name", "idle")
		require.Contains(t, harness.ReadFile(t, old), pin)
		require.NoError(t, a.Exits(1, prune, "nothing was deleted")(t.Context()))
	})
	harness.Step(t, "once it is on, the rest follows by itself, through a kill", func(t *testing.T) {
		a.Stop(t)
		a.Flags = []string{quickDeltas, "--secrets-encryption"}
		cluster.Arm(t, "encryption-advanced")
		a.Launch(t)
		harness.Eventually(t, "the leader is killed", func(context.Context) error { return harness.Expect(!a.Running(), "it runs") })
		a.Flags = cluster.Flags
		a.Start(t)
		harness.Eventually(t, "status names what is left", a.Exits(0, status, "may hold Secrets in the clear", "old-a-", "idle-b-", "prune --unencrypted"))
		require.Equal(t, 1, strings.Count(b.Log(), "quorate is ready"))
		b.RequireEncrypted(t, "till")
		require.Empty(t, harness.FilesWith(t, a.Path("server/db/etcd"), pin))
		require.NotContains(t, harness.ReadFile(t, snapshotOf(t, a, "new")), pin)
	})
	harness.Step(t, "one command deletes the older backups, and the rest restore", func(t *testing.T) {
		require.NotEmpty(t, harness.FilesWith(t, a.Path(snapshotDir), pin))
		a.Quorate(t, prune...)
		b.Quorate(t, prune...)
		require.Empty(t, harness.FilesWith(t, a.Path(snapshotDir), pin))
		require.Contains(t, a.Quorate(t, prune...), "0 snapshots and 0 deltas")
		harness.Eventually(t, "status has no more to say", func(ctx context.Context) error {
			r, err := a.Try(ctx, status...)
			return harness.Expect(r.Code == 0 && !strings.Contains(r.Stdout, "Secrets"), "%v %v", r, err)
		})
		a.WaitBackedUp(t, inFolder, a.PutKey(t, "last", "write"))
		require.Contains(t, a.Quorate(t, "etcd-snapshot", "verify"), "Reached revision")
	})
	harness.Step(t, "a restore of the time before does not turn it off", func(t *testing.T) {
		b.Stop(t)
		a.Stop(t)
		a.Restore(t, old)
		a.Start(t)
		b.Start(t)
		harness.Eventually(t, "the Secret is rewritten", a.Exits(0, []string{"etcdctl", "get", "/registry/secrets/default/till"}, "k8s:enc:secretbox"))
		require.Equal(t, pin, b.ReadSecret(t, "till"))
	})
}
