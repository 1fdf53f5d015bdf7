package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestAStaleServerDropsNoWritesUnasked(t *testing.T) {
	t.Parallel()
	s3, cluster := harness.StartS3(t), harness.New(t)
	cluster.Flags = append(s3.Flags("stale"), quickDeltas)
	cluster.Grow(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := cluster.Three()
	c.WaitBackedUp(t, inFolder, c.PutKey(t, "key", "monday's"))
	c.Stop(t)
	friday := b.PutKey(t, "key", "friday's")
	b.WaitBackedUp(t, inS3, friday)
	a.Kill(t)
	bucket := inS3 + harness.Bucket + "/stale"

	harness.Step(t, "status and the reset both name the server that goes further", func(t *testing.T) {
		harness.Eventually(t, "b is the one to reset", c.Exits(2, status, "LOG OF", "stop b, whose log goes furthest"))
		r, err := c.Try(t.Context(), status...)
		require.NoError(t, err)
		require.Regexp(t, `LOG OF.*\nb +\d+ +\d+ +\d+\nc +\d+ +\d+ +unknown\n`, r.Stdout)
		requireResetRefused(t, c, "the log of server b goes further.*stop quorate on b.*--cluster-reset-accept-loss")
	})
	b.Stop(t)
	harness.Step(t, "a store counts, also one that only the data dir remembers", func(t *testing.T) {
		defer func(flags []string) { c.Flags = flags }(c.Flags)
		c.Flags = nil
		requireResetRefused(t, c, "goes further.*--cluster-reset-restore-path "+bucket+"` instead")
		s3.SetDown(true)
		defer s3.SetDown(false)
		requireResetRefused(t, c, bucket+" cannot be read.*--cluster-reset-accept-loss")
	})
	harness.Step(t, "so it does for a restore of the latest state, as does the data dir", func(t *testing.T) {
		requireRestoreRefused(t, c, c.Path(snapshotDir), bucket+" goes further")
		requireRestoreRefused(t, b, c.Path(snapshotDir), "this server's log goes further.*without --cluster-reset-restore-path")
	})
	harness.Step(t, "the flag accepts the loss, and retention keeps what was dropped", func(t *testing.T) {
		result := c.RunWith(t, "--cluster-reset", "--cluster-reset-accept-loss")
		require.Zero(t, result.Code, result.Stderr)
		require.Contains(t, result.Stdout, "Accepting the loss")
		c.Flags = append(c.Flags, "--etcd-snapshot-schedule-cron=@every 1s", "--etcd-snapshot-retention=1")
		c.Start(t)
		require.Equal(t, "monday's", c.GetKey(t, "key"))
		harness.Eventually(t, "the old timeline expires in the folder, where it ends at the reset", func(context.Context) error {
			left, err := filepath.Glob(filepath.Join(c.Path(snapshotDir), "timelines", "*-0-*", "*"))
			return harness.Expect(err == nil && len(left) == 0, "%v %v", left, err)
		})
		var keys string
		harness.Eventually(t, "retention has run in the bucket", func(ctx context.Context) error {
			all, err := s3.List(ctx, "stale")
			keys = strings.Join(all, "\n")
			return harness.Expect(err == nil && regexp.MustCompile(`-1-\w+/.*-scheduled-`).MatchString(keys) && !regexp.MustCompile(`-1-\w+/.*-base-`).MatchString(keys), "%s %v", keys, err)
		})
		old := regexp.MustCompile(`timelines/\w+-0-\w+`).FindString(keys)
		require.Contains(t, c.Quorate(t, "etcd-snapshot", "verify", "--to", fmt.Sprint(friday), bucket+"/"+old), fmt.Sprint("Reached revision ", friday))
	})
}
