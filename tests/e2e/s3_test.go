package e2e

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"quorate.dev/quorate/tests/harness"
)

// writeFiles writes until a folder of the bucket holds so many files, and returns the last revision.
func writeFiles(t *testing.T, s *harness.Server, s3 *harness.S3, folder string, files int) (revision int64) {
	t.Helper()
	etcd := s.Etcd(t)
	for have := 0; have < files; {
		before := have
		harness.Eventually(t, "more deltas are saved", func(ctx context.Context) error {
			for i := range 300 {
				put, err := etcd.Put(ctx, fmt.Sprint("key/", i), time.Now().String())
				if err != nil {
					return err
				}
				revision = put.Header.Revision
			}
			keys, err := s3.List(ctx, folder)
			have = len(keys)
			return cmp.Or(err, harness.Expect(have > before, "still %d files", have))
		})
	}
	return revision
}

func allKeys(t *testing.T, s *harness.Server) (keys []string) {
	t.Helper()
	reply, err := s.Etcd(t).Get(t.Context(), "key/", clientv3.WithPrefix())
	require.NoError(t, err)
	for _, kv := range reply.Kvs {
		keys = append(keys, fmt.Sprint(kv))
	}
	return keys
}

func TestAllHostsAreLostAndRestoredFromS3(t *testing.T) {
	t.Parallel()
	s3 := harness.StartS3(t)
	key, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	for _, folder := range []string{"plain & odd/é", "encrypted"} {
		t.Run(folder, func(t *testing.T) {
			old, fresh := harness.New(t), harness.New(t)
			old.Flags = append(s3.Flags(folder), "--etcd-snapshot-delta-period=1ms", "--etcd-snapshot-reconcile-interval=0")
			// S3 lists 1,000 files at a time. That is tested once.
			var identity []string
			files := 100
			if folder == "encrypted" {
				files = 10
				old.Flags = append(old.Flags, "--etcd-snapshot-compress", "--etcd-snapshot-encrypt-to", key.Recipient().String())
				identity = []string{"--etcd-snapshot-identity", filepath.Join(fresh.Dir, "key.txt")}
				harness.WriteFile(t, identity[1], key.String())
			}
			old.Grow(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
			a, b, c := old.Three()
			writeFiles(t, c, s3, folder, 3*files)
			b.MakeLeader(t)
			writeFiles(t, c, s3, folder, 6*files)
			b.Kill(t)
			saved := a.WaitBackedUp(t, inS3, writeFiles(t, c, s3, folder, 11*files))
			require.Len(t, saved.Spans, 1, "three leaders have left no gap")
			require.Len(t, saved.Snapshots, 1)
			want, ca := allKeys(t, a), harness.ReadFile(t, a.Path(harness.FileServerCA))
			a.Kill(t)
			c.Kill(t)
			for _, s := range old.Servers {
				s.Wipe(t)
			}

			fresh.Flags = old.Flags
			x, path := fresh.Add(t, harness.EtcdOnly), inS3+harness.Bucket+"/"+folder
			requireRestoreRefused(t, x, path, "the token does not open", identity...)
			if x.Token, fresh.Token = old.Token, old.Token; identity != nil {
				requireRestoreRefused(t, x, path, "encrypted; give --etcd-snapshot-identity")
			}
			require.Contains(t, x.Quorate(t, slices.Concat([]string{"etcd-snapshot", "verify", path}, s3.Flags(""), identity)...), "Reached revision")
			x.Restore(t, path, identity...)
			x.Start(t)
			require.Equal(t, want, allKeys(t, x))
			require.Equal(t, ca, harness.ReadFile(t, x.Path(harness.FileServerCA)))
			fresh.Grow(t, harness.EtcdOnly)

			before := len(x.WaitBackedUp(t, inS3, writeFiles(t, x, s3, folder, 12*files)).Snapshots)
			x.Quorate(t, "etcd-snapshot", "compact")
			keys, err := s3.List(t.Context(), folder)
			require.NoError(t, err)
			require.Less(t, len(harness.Grep(strings.Join(keys, "\n"), "-1-")), 20, "the new timeline's deltas are merged")
			require.Len(t, x.WaitBackedUp(t, inS3, 1).Snapshots, before+1)
			x.Quorate(t, append([]string{"etcd-snapshot", "verify"}, identity...)...)
		})
	}

	t.Run("an outage past etcd's history leaves a gap", func(t *testing.T) {
		cluster := harness.New(t)
		cluster.Flags = append(s3.Flags("outage"), quickDeltas)
		cluster.Grow(t, harness.EtcdAndAPI)
		a := cluster.Servers[0]
		harness.Eventually(t, "backups are ready", a.ConditionIs(t, "BackupReady", "^True.*s3://"))
		s3.SetDown(true)
		harness.Eventually(t, "backups are failing", a.ConditionIs(t, "BackupReady", "^False BackupFailing"))
		require.NoError(t, a.Exits(1, status, "cannot back up to s3://")(t.Context()))
		a.WaitLog(t, harness.LogNoBackup)
		a.PutKey(t, "key", "lost to S3")
		compacted := a.PutKey(t, "key", "and more")
		_, err := a.Etcd(t).Compact(t.Context(), compacted)
		require.NoError(t, err)
		holder, err := leaseHolder(t.Context(), a.Kube(t), "etcd-delta-snap")
		require.True(t, apierrors.IsNotFound(err) || (err == nil && holder < compacted), "the Lease follows S3, not the folder: %d, %v", holder, err)
		s3.SetDown(false)
		harness.Eventually(t, "backups are ready again", a.ConditionIs(t, "BackupReady", "^True"))
		spans := a.WaitBackedUp(t, inS3, a.PutKey(t, "key", "deltas go on")).Spans
		require.Len(t, spans, 2)
		require.Contains(t, a.Quorate(t, "etcd-snapshot", "ls"), "(gap)")
	})

	t.Run("retention counts rounds, whoever wrote them", func(t *testing.T) {
		cluster := harness.New(t)
		cluster.Flags = append(s3.Flags("rounds"), quickDeltas, "--etcd-snapshot-schedule-cron", "@every 1s")
		cluster.Grow(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
		a, b, _ := cluster.Three()
		harness.Repeat(t, 100*time.Millisecond, func(ctx context.Context) error {
			_, err := harness.AskEtcd(ctx, b, func(ctx context.Context, c *clientv3.Client) (*clientv3.PutResponse, error) {
				return c.Put(ctx, "key", "")
			})
			return err
		})
		fiveOf := func(store, node string) harness.Check {
			return func(ctx context.Context) error {
				l, err := b.Backups(ctx, store)
				ok := len(l.Snapshots) == 5 && len(l.Spans) == 1 && l.Spans[0].From.Revision == l.Snapshots[0].Revision
				for _, s := range l.Snapshots {
					ok = ok && s.Kind == "scheduled" && strings.HasPrefix(s.Name, "etcd-snapshot-"+node+"-")
				}
				return cmp.Or(err, harness.Expect(ok, "%+v", l))
			}
		}
		a.MakeLeader(t)
		harness.Eventually(t, "S3 holds five rounds", fiveOf(inS3, "a"))
		b.Quorate(t, "member", "remove", a.Name)
		b.MakeLeader(t)
		harness.Eventually(t, "the departed server's have aged out", fiveOf(inS3, "b"))
		harness.Eventually(t, "the folder holds five as well", fiveOf(inFolder, "b"))
	})
}
