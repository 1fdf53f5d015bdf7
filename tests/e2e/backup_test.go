package e2e

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
)

const (
	inFolder = "file://"
	inS3     = "s3://"

	snapshotDir = "server/db/snapshots"
	quickDeltas = "--etcd-snapshot-delta-period=200ms"
)

func leaseHolder(ctx context.Context, kube kubernetes.Interface, name string) (int64, error) {
	lease, err := kube.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(*lease.Spec.HolderIdentity, 10, 64)
}

func requireRestoreRefused(t *testing.T, s *harness.Server, path, pattern string, flags ...string) {
	t.Helper()
	defer func(own []string) { s.Flags = own }(s.Flags)
	s.Flags = slices.Concat(s.Flags, []string{"--cluster-reset", "--cluster-reset-restore-path", path}, flags)
	harness.RequireRefused(t, s, pattern)
}

func TestDeletedNamespaceIsRestoredToTheSecondBefore(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{quickDeltas}
	cluster.Grow(t, harness.Full, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := cluster.Three()
	kube, oldB := a.Kube(t), b.Member(t)

	harness.Step(t, "an empty store and an idle cluster are well", func(t *testing.T) {
		harness.Eventually(t, "backups are ready", a.ConditionIs(t, "BackupReady", "^True"))
		first := a.WaitBackedUp(t, inFolder, 1).Snapshots[0]
		harness.Eventually(t, "the Lease holds the first snapshot", func(ctx context.Context) error {
			holder, err := leaseHolder(ctx, kube, "etcd-full-snap")
			return cmp.Or(err, harness.Expect(holder == first.Revision, "%d", holder))
		})
		a.WaitLeaseRenewed(t, "etcd-delta-snap")
		harness.Consistently(t, "backups stay ready", reactionTime, a.ConditionIs(t, "BackupReady", "^True"))
		harness.Eventually(t, "the status shows them", b.Exits(0, status, "Backed up to revision"))
		_, password := a.ReadToken(t, harness.FileMetricsToken)
		_, metrics, err := a.GetWith(t.Context(), "/metrics", password)
		require.NoError(t, err)
		require.Regexp(t, `quorate_etcd_backup_ready\{node="c",.*\} 1`, metrics)
	})

	a.Quorate(t, "kubectl", "create", "namespace", "shop")
	a.Quorate(t, "kubectl", "-n", "shop", "create", "configmap", "prices", "--from-literal=tea=3")
	before, err := kube.CoreV1().ConfigMaps("shop").Get(t.Context(), "prices", metav1.GetOptions{})
	require.NoError(t, err)
	informer := informers.NewSharedInformerFactory(kube, 0).Core().V1().ConfigMaps()
	go informer.Informer().RunWithContext(t.Context())
	second := time.Now().Add(2 * time.Second).Truncate(time.Second)
	harness.Eventually(t, "that second is over", func(context.Context) error { return harness.Expect(time.Now().After(second), "not yet") })
	a.Quorate(t, "kubectl", "delete", "namespace", "shop", "--wait=false")
	var later harness.Write
	for range 1000 {
		later = harness.Put(kube)
		require.NoError(t, later.Err)
	}
	// holds is a Check of what the informer has of the two.
	holds := func(prices, write bool) harness.Check {
		return func(context.Context) error {
			_, pricesErr := informer.Lister().ConfigMaps("shop").Get("prices")
			_, writeErr := informer.Lister().ConfigMaps(metav1.NamespaceDefault).Get(later.Name)
			return harness.Expect((pricesErr == nil) == prices && (writeErr == nil) == write, "%v, %v", pricesErr, writeErr)
		}
	}
	harness.Eventually(t, "the informer has seen the mistake", holds(false, true))

	b.Stop(t)
	requireRestoreRefused(t, b, b.Path(snapshotDir), "still has a quorum")
	c.Stop(t)
	a.Stop(t)
	requireRestoreRefused(t, a, a.Path(snapshotDir), "before the oldest snapshot.*nearest point", "--cluster-reset-restore-to", "10m")
	require.Contains(t, a.Restore(t, a.Path(snapshotDir), "--cluster-reset-restore-to", second.Format(time.RFC3339)), "epoch 1")
	a.Start(t)
	after, err := kube.CoreV1().ConfigMaps("shop").Get(t.Context(), "prices", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, before, after)
	a.WaitServing(t)
	harness.Eventually(t, "the informer has the restored state", holds(true, false))

	b.Start(t)
	c.Start(t)
	harness.WaitVoters(t, a, b, c)
	harness.RequireNewMember(t, b, oldB)
	require.Len(t, b.WaitBackedUp(t, inFolder, b.PutKey(t, "new", "timeline")).Spans, 2)

	harness.Step(t, "a voter whose folder fails is shown", func(t *testing.T) {
		c.Stop(t)
		harness.WriteFile(t, c.Path("a-file"), "")
		c.Flags = append(c.Flags, "--etcd-snapshot-dir", c.Path("a-file/snapshots"))
		c.Start(t)
		harness.Eventually(t, "the status names it", a.Exits(1, status, "Server c cannot back up", "not a directory"))
	})
	harness.Step(t, "switching backups off removes the Leases", func(t *testing.T) {
		a.Flags = append(a.Flags, "--etcd-disable-snapshots")
		a.Restart(t)
		a.MakeLeader(t)
		for _, name := range []string{"etcd-full-snap", "etcd-delta-snap"} {
			harness.Eventually(t, name+" is gone", func(ctx context.Context) error {
				_, err := leaseHolder(ctx, kube, name)
				return harness.Expect(apierrors.IsNotFound(err), "%v", err)
			})
		}
	})
}

func TestSnapshotCommands(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{quickDeltas}
	cluster.Grow(t, harness.EtcdOnly)
	a := cluster.Servers[0]
	save := func(s *harness.Server, flags ...string) string {
		return strings.Fields(s.Quorate(t, append([]string{"etcd-snapshot", "save"}, flags...)...))[1]
	}
	a.PutKey(t, "key", "saved")
	zipped := save(a, "--name", "before", "--snapshot-compress")
	require.Regexp(t, `^before-a-\d+\.zip$`, zipped)
	lease, err := a.Etcd(t).Grant(t.Context(), 2)
	require.NoError(t, err)
	_, err = a.Etcd(t).Put(t.Context(), "/registry/masterleases/192.0.2.1", "an API server", clientv3.WithLease(lease.ID))
	require.NoError(t, err)
	withLease := a.PutKey(t, "key", "while the lease lives")
	harness.Eventually(t, "the lease runs out", func(context.Context) error {
		return harness.Expect(a.GetKey(t, "/registry/masterleases/192.0.2.1") == "", "it has not")
	})
	last := a.PutKey(t, "key", "latest")
	a.WaitBackedUp(t, inFolder, last)

	harness.Step(t, "the manual's commands work", func(t *testing.T) {
		for _, line := range harness.Blocks(t, "backups.md", "sh")[""] {
			r, err := a.Shell(t.Context(), line)
			require.NoError(t, err)
			require.Zero(t, r.Code, r.Stderr)
		}
		require.Regexp(t, `(?s)^Name +Location +Size +Created\n.*file://.*`+zipped+`.*Restorable from`, a.Quorate(t, "etcd-snapshot", "ls"))
		require.Contains(t, a.Quorate(t, "etcd-snapshot", "verify"), fmt.Sprintf("revision %d ", last))
	})
	harness.Step(t, "prune and delete", func(t *testing.T) {
		second, third := save(a), save(a)
		require.Len(t, harness.Lines(a.Quorate(t, "etcd-snapshot", "prune", "--snapshot-retention", "2")), 1)
		require.Contains(t, a.Quorate(t, "etcd-snapshot", "delete", second, "../../token"), "Warning: there is no snapshot")
		require.NoFileExists(t, filepath.Join(a.Path(snapshotDir), second))
		require.FileExists(t, filepath.Join(a.Path(snapshotDir), third))
		require.NoError(t, a.Exits(1, []string{"etcd-snapshot", "save", "--name", "../up"}, "cannot begin a file name")(t.Context()))
	})

	other := harness.Start(t, harness.EtcdOnly).Servers[0]
	other.PutKey(t, "key", "another cluster's")
	foreign := filepath.Join(other.Path(snapshotDir), save(other))
	harness.Step(t, "another cluster's snapshot is refused for its token", func(t *testing.T) {
		a.Stop(t)
		requireRestoreRefused(t, a, foreign, "the token does not open")
		requireRestoreRefused(t, a, a.Path("nothing/here"), "does not exist")
		requireRestoreRefused(t, a, a.Config, "no etcd snapshot")
		a.Start(t)
		require.Equal(t, "latest", a.GetKey(t, "key"))
	})
	harness.Step(t, "a key with a TTL comes back, and expires again", func(t *testing.T) {
		a.Stop(t)
		a.Restore(t, a.Path(snapshotDir), "--cluster-reset-restore-to", fmt.Sprint(withLease))
		a.Start(t)
		require.Equal(t, "while the lease lives", a.GetKey(t, "key"))
		ttl, err := a.Etcd(t).TimeToLive(t.Context(), lease.ID, clientv3.WithAttachedKeys())
		require.NoError(t, err)
		require.EqualValues(t, 15, ttl.GrantedTTL)
		require.Len(t, ttl.Keys, 1)
	})
	harness.Step(t, "a snapshot by its name is that state exactly", func(t *testing.T) {
		a.Stop(t)
		require.Contains(t, a.Restore(t, zipped), "epoch 2")
		a.Start(t)
		require.Equal(t, "saved", a.GetKey(t, "key"))
	})
	harness.Step(t, "with its token another cluster takes the data dir over", func(t *testing.T) {
		a.Stop(t)
		a.Token = other.Token
		requireRestoreRefused(t, a, foreign, "still has a quorum")
		other.Stop(t)
		require.Contains(t, a.Restore(t, foreign), "former-")
		a.Start(t)
		require.Equal(t, "another cluster's", a.GetKey(t, "key"))
		require.Equal(t, harness.ReadFile(t, other.Path(harness.FileToken)), harness.ReadFile(t, a.Path(harness.FileToken)))
	})
}
