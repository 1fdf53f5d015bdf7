package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestS3AsItIsSpecifiedAndSetUp(t *testing.T) {
	t.Parallel()
	s3, cluster := harness.StartS3(t), harness.New(t)
	const locked = "locked"
	mode, days, unit := minio.Compliance, uint(1), minio.Days
	require.NoError(t, s3.Client().MakeBucket(t.Context(), locked, minio.MakeBucketOptions{ObjectLocking: true}))
	require.NoError(t, s3.Client().SetObjectLockConfig(t.Context(), locked, &mode, &days, &unit))
	// SeaweedFS takes many seconds over a second bucket's first file.
	lockedReady := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Deadline)
		defer cancel()
		_, err := s3.Client().PutObject(ctx, locked, "first", strings.NewReader("text"), 4, minio.PutObjectOptions{SendContentMd5: true})
		lockedReady <- err
	}()
	cluster.Flags = []string{"--etcd-s3-bucket", "forgotten"}
	cluster.Grow(t, harness.EtcdOnly)
	a := cluster.Servers[0]
	// Large enough for a snapshot to be sent in parts.
	for i := range 17 {
		a.PutKey(t, fmt.Sprint("large/", i), strings.Repeat("x", 1<<20))
	}
	through := func(t *testing.T, folder string, rule harness.Rule) []string {
		return append(s3.Flags(folder), "--etcd-s3-endpoint", s3.Front(t, rule))
	}
	snapshot := func(t *testing.T, flags []string, args ...string) string {
		return a.Quorate(t, slices.Concat([]string{"etcd-snapshot"}, args, flags)...)
	}

	t.Run("settings without --etcd-s3 are warned of", func(t *testing.T) {
		require.NoError(t, a.Exits(0, []string{"etcd-snapshot", "ls", "--s3-folder", "x"}, "no effect: --etcd-s3-folder")(t.Context()))
		a.WaitLog(t, "S3 is off, so these settings have no effect: --etcd-s3-bucket; add --etcd-s3")
	})

	for name, rule := range map[string]harness.Rule{
		"keys that may not read": func(r *http.Request) (int, string) {
			if r.Method == http.MethodHead {
				return http.StatusForbidden, minio.AccessDenied
			}
			return 0, ""
		},
		"no conditional writes": func(r *http.Request) (int, string) {
			if r.Header.Get("If-None-Match") != "" && !r.URL.Query().Has("uploads") {
				return http.StatusNotImplemented, minio.NotImplemented
			}
			return 0, ""
		},
	} {
		t.Run("a large upload replaces nothing, with "+name, func(t *testing.T) {
			const theirs = "another cluster's"
			var taken atomic.Pointer[string]
			flags := through(t, name, func(r *http.Request) (int, string) {
				// The first name that it tries is taken while it sends the parts.
				key := strings.TrimPrefix(r.URL.Path, "/"+harness.Bucket+"/")
				if r.URL.Query().Has("partNumber") && taken.CompareAndSwap(nil, &key) {
					if _, err := s3.Client().PutObject(r.Context(), harness.Bucket, key, strings.NewReader(theirs), int64(len(theirs)), minio.PutObjectOptions{}); err != nil {
						t.Error(err)
					}
				}
				return rule(r)
			})
			snapshot(t, flags, "save")
			object, err := s3.Client().StatObject(t.Context(), harness.Bucket, *taken.Load(), minio.StatObjectOptions{})
			require.NoError(t, err)
			require.EqualValues(t, len(theirs), object.Size)
			snapshot(t, s3.Flags(name), "verify")
			for upload := range s3.Client().ListIncompleteUploads(t.Context(), harness.Bucket, name, true) {
				t.Errorf("an upload is left unfinished: %+v", upload)
			}
		})
	}

	t.Run("the host's role is not asked for through the proxy", func(t *testing.T) {
		role := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"AccessKeyId": %q, "SecretAccessKey": %q, "Expiration": "2100-01-01T00:00:00Z"}`, harness.S3AccessKey, harness.S3SecretKey)
		}))
		defer role.Close()
		var forRole, forBucket atomic.Int32
		proxy := s3.Front(t, func(r *http.Request) (int, string) {
			if r.Host == role.Listener.Addr().String() {
				forRole.Add(1)
				return http.StatusBadGateway, "NoRoute"
			}
			forBucket.Add(1)
			return 0, ""
		})
		// With this set, the mock is the only place in which a role is looked for.
		r, err := a.Shell(t.Context(), "quorate etcd-snapshot ls "+strings.Join(s3.Flags("role"), " ")+
			" --etcd-s3-access-key= --etcd-s3-secret-key= --etcd-s3-proxy http://"+proxy, "AWS_CONTAINER_CREDENTIALS_FULL_URI="+role.URL)
		require.NoError(t, err)
		require.Zero(t, forRole.Load())
		require.Zero(t, r.Code, r.Stderr)
		require.NotZero(t, forBucket.Load())
	})

	t.Run("keys that may not delete are no failure", func(t *testing.T) {
		cluster := harness.New(t)
		cluster.Flags = append(through(t, "append", func(r *http.Request) (int, string) {
			if r.Method == http.MethodDelete {
				return http.StatusForbidden, minio.AccessDenied
			}
			return 0, ""
		}), quickDeltas, "--etcd-snapshot-schedule-cron=@every 1s", "--etcd-snapshot-retention=1", "--etcd-snapshot-reconcile-interval=300ms")
		cluster.Grow(t, harness.EtcdOnly)
		b := cluster.Servers[0]
		harness.Eventually(t, "several rounds have expired", func(ctx context.Context) error {
			b.PutKey(t, "key", "changed")
			l, err := b.Backups(ctx, inS3)
			return cmp.Or(err, harness.Expect(len(l.Snapshots) >= 5, "%+v", l))
		})
		require.Empty(t, harness.Grep(b.Log(), harness.LogNoBackup))
		require.Len(t, harness.Grep(b.Log(), "Old backups stay in s3://"), 1)
		harness.Consistently(t, "the status is healthy", time.Second, b.Exits(0, status))
		_, password := b.ReadToken(t, harness.FileMetricsToken)
		_, metrics, err := b.GetWith(t.Context(), "/metrics", password)
		require.NoError(t, err)
		require.Regexp(t, `quorate_etcd_backup_prune_failed\{node="a",store="s3:.*\} 1`, metrics)
		keys, err := s3.List(t.Context(), "append")
		require.NoError(t, err)
		starts := map[string]bool{}
		for _, key := range harness.Grep(strings.Join(keys, "\n"), ".delta") {
			first := key[strings.LastIndex(key, "/"):][:20]
			require.False(t, starts[first], "%s repeats another delta", key)
			starts[first] = true
		}
		b.Kill(t)
	})

	t.Run("prune goes by the whole name", func(t *testing.T) {
		older := strings.Fields(snapshot(t, nil, "save", "--name", "db"))[1]
		other := strings.Fields(snapshot(t, nil, "save", "--name", "db-prod"))[1]
		snapshot(t, nil, "save", "--name", "db")
		deleted := snapshot(t, nil, "prune", "--name", "db", "--snapshot-retention", "1")
		require.Contains(t, deleted, older)
		require.NotContains(t, deleted, other)
	})

	t.Run("a bucket with Object Lock takes backups, and keeps what is deleted", func(t *testing.T) {
		require.NoError(t, <-lockedReady)
		flags := append(through(t, "", func(r *http.Request) (int, string) {
			if r.Method == http.MethodPut && r.Header.Get("Content-MD5") == "" {
				return http.StatusBadRequest, "InvalidRequest"
			}
			return 0, ""
		}), "--etcd-s3-bucket", locked)
		name := strings.Fields(snapshot(t, flags, "save"))[1]
		require.Contains(t, snapshot(t, flags, "verify"), name)
		require.Contains(t, snapshot(t, flags, "delete", name), "Deleted s3://")
		require.NotContains(t, snapshot(t, flags, "ls"), name)
		var kept int64
		for version := range s3.Client().ListObjectsIter(t.Context(), locked, minio.ListObjectsOptions{WithVersions: true}) {
			kept += version.Size
		}
		require.Greater(t, kept, int64(16<<20), "the manual says that deleting frees nothing")
	})
}
