package etcd

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// So ends the log of a member that has just been sent a database, or has just taken a snapshot.
func TestSalvageOfALogThatEndsWithASnapshot(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.tuning.config.SnapshotCount = 1
	a, b := r.pair() // a lone voter would elect itself during the replay, and so write an entry
	ctx, cancel := context.WithTimeout(t.Context(), testDeadline)
	defer cancel()
	var revision int64
	r.until("the log ends with a snapshot", func() bool {
		snapshot, err := lastSnapshot(b.folder.file("member", "wal"))
		if err == nil && revision > 0 && snapshot.GetIndex() == b.server.CommittedIndex() {
			return true
		}
		if put, err := pb.NewKVClient(r.conn(b)).Put(ctx, &pb.PutRequest{Key: []byte("key")}); err == nil {
			revision = put.Header.Revision
		}
		return false
	})
	b.Close()
	a.Close()

	_, salvaged, err := b.folder.Salvage(ctx, t.TempDir())
	require.NoError(t, err)
	require.Equal(t, revision, salvaged)
}
