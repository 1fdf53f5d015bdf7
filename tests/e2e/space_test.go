package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/tests/harness"
)

func TestSpaceIsFreedWithoutAnOperator(t *testing.T) {
	t.Parallel()
	const mebibyte = 1 << 20
	cluster := harness.New(t)
	cluster.Flags = []string{fmt.Sprint("--etcd-arg=quota-backend-bytes=", 16*mebibyte)}
	cluster.Grow(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := cluster.Three()
	etcd, value := a.Etcd(t), strings.Repeat("x", 64<<10)
	sizeIs := func(s *harness.Server, ok func(int64) bool) harness.Check {
		return func(ctx context.Context) error {
			status, err := s.EtcdStatus(ctx)
			if err != nil {
				return err
			}
			return harness.Expect(ok(status.DbSize), "%d bytes on %s", status.DbSize, s.Name)
		}
	}
	large, small := func(size int64) bool { return size > 4*mebibyte }, func(size int64) bool { return size < mebibyte }

	harness.Step(t, "defragmenting waits for all members and takes the leader last", func(t *testing.T) {
		for i := range 80 {
			_, err := etcd.Put(t.Context(), fmt.Sprint("junk/", i), value)
			require.NoError(t, err)
		}
		a.MakeLeader(t)
		c.Kill(t)
		deleted, err := etcd.Delete(t.Context(), "junk/", clientv3.WithPrefix())
		require.NoError(t, err)
		_, err = etcd.Compact(t.Context(), deleted.Header.Revision, clientv3.WithCompactPhysical())
		require.NoError(t, err)
		a.PutKey(t, "tick", "") // pages count as free from the next transaction
		harness.Consistently(t, "nothing happens while c is down", 6*time.Second, sizeIs(b, large))

		c.Start(t)
		harness.Repeat(t, 200*time.Millisecond, func(ctx context.Context) error { _, err := etcd.Put(ctx, "tick", ""); return err })
		for _, s := range cluster.Servers {
			harness.Eventually(t, "the database shrinks", sizeIs(s, small))
		}
		require.Regexp(t, "(?s)Defragmented member [bc]-.*hand leadership over", a.Log())
		require.NotContains(t, a.Log(), "Defragmented member a-")
	})

	harness.Step(t, "history is dropped as it grows, and under an alarm", func(t *testing.T) {
		first := a.PutKey(t, "same", value)
		harness.Eventually(t, "it is compacted", func(ctx context.Context) error {
			if _, err := etcd.Put(ctx, "same", value); err != nil {
				return err
			}
			_, err := etcd.Get(ctx, "same", clientv3.WithRev(first))
			return harness.Expect(errors.Is(err, rpctypes.ErrCompacted), "%v", err)
		})
		// Only a client that outruns the compaction could raise it now.
		last := a.PutKey(t, "same", value)
		a.PutKey(t, "same", value)
		alarm := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: a.Member(t).ID, Alarm: etcdserverpb.AlarmType_NOSPACE}
		_, err := etcdserverpb.NewMaintenanceClient(etcd.ActiveConnection()).Alarm(t.Context(), alarm)
		require.NoError(t, err)
		harness.Eventually(t, "writes work again", func(ctx context.Context) error { _, err := etcd.Put(ctx, "same", "small"); return err })
		_, err = etcd.Get(t.Context(), "same", clientv3.WithRev(last))
		require.ErrorIs(t, err, rpctypes.ErrCompacted)
	})

	harness.Step(t, "live data that fills it is reported until it is deleted", func(t *testing.T) {
		next := 0
		harness.Eventually(t, "the alarm stays", func(ctx context.Context) error {
			for err := error(nil); err == nil; next++ {
				_, err = etcd.Put(ctx, fmt.Sprint("junk/", next), value)
			}
			return harness.Expect(strings.Contains(a.Log()+b.Log()+c.Log(), "fills its quota"), "after %d writes", next)
		})
		require.NoError(t, b.Exits(1, status, "NOSPACE")(t.Context()))
		_, err := etcd.Delete(t.Context(), "junk/", clientv3.WithPrefix())
		require.NoError(t, err)
		harness.Eventually(t, "the alarm is cleared", b.Exits(0, status))
		require.Equal(t, "small", b.GetKey(t, "same"))
		b.PutKey(t, "same", value)
	})
}
