package etcd

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/etcd/internal/raftlog"
)

// filesWith returns the files of a member that hold a text.
func filesWith(t *testing.T, m *Member, text string) (paths []string) {
	require.NoError(t, filepath.WalkDir(m.folder.Etcd(), func(path string, e fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
			paths = append(paths, e.Name())
		}
		return err
	}))
	return paths
}

func TestAReplacedValueLeavesTheFilesAndTheLogStaysShort(t *testing.T) {
	r := newRig(t)
	o := r.options("a")
	m, ctx := r.start(o), t.Context()
	kv := pb.NewKVClient(r.conn(m))
	put := func(key string, value []byte) int64 {
		reply, err := kv.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: value})
		require.NoError(t, err)
		return reply.Header.Revision
	}
	old := rand.Text()
	put("secret", []byte(old))
	revision := put("secret", []byte("new"))
	residue := func() Residue {
		residue, err := m.Scrub(ctx, revision)
		require.NoError(t, err)
		return residue
	}
	require.Equal(t, InHistory, residue())
	_, err := kv.Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
	require.NoError(t, err)
	require.Equal(t, InFreePages, residue())
	require.NoError(t, m.Defragment(ctx))
	require.Equal(t, InLog, residue())
	require.Len(t, filesWith(t, m, old), 1, "only the log has it now")

	const size = 256 << 10
	r.until("the log has moved on", func() bool {
		put("large", make([]byte, size))
		return residue() == Nowhere
	})
	require.Empty(t, filesWith(t, m, old))

	m.Close()
	require.Less(t, m.server.Cfg.SnapshotCount, uint64(2*raftlog.SnapshotBytes/size))
	require.Less(t, m.server.Cfg.SnapshotCatchUpEntries, uint64(2*raftlog.CatchUpBytes/size))
	_, damage := m.folder.VerifyHere()
	require.NoError(t, damage)
	page, err := r.start(o).Page(ctx, []byte("secret"), 1, 0)
	require.NoError(t, err)
	require.Equal(t, "new", string(page[0].Value))
}

func TestEventsAreRefusedFirst(t *testing.T) {
	r := newRig(t)
	var err error
	r.tuning, err = Tune([]config.Arg{{Name: "quota-backend-bytes", Value: "16777216"}})
	require.NoError(t, err)
	m, ctx := r.start(r.options("a")), t.Context()
	kv := pb.NewKVClient(r.conn(m))
	create := func(key string) error {
		put := &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: make([]byte, 64<<10)}}
		_, err := kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: put}}})
		m.server.Backend().ForceCommit() // which is when the size changes
		return err
	}
	for err == nil {
		err = create(eventPrefix + rand.Text())
	}
	require.ErrorIs(t, err, errNoRoomForEvents)
	require.Greater(t, m.Storage().InUse, int64(8<<20))
	for range 20 {
		require.NoError(t, create("/registry/configmaps/"+rand.Text()))
	}
	_, err = kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(eventPrefix), RangeEnd: []byte("/registry/events0")})
	require.NoError(t, err)
}

func TestTheDatabaseFollowsAllButLeasesAtOnce(t *testing.T) {
	r := newRig(t)
	m := r.start(r.options("a"))
	kv := pb.NewKVClient(r.conn(m))
	write := func(key string) {
		put := &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key)}}
		_, err := kv.Txn(t.Context(), &pb.TxnRequest{Compare: []*pb.Compare{{Key: []byte(key)}}, Success: []*pb.RequestOp{{Request: put}}})
		require.NoError(t, err)
	}
	onDisk := func(key string) bool {
		data, err := os.ReadFile(m.folder.file(memberDir, "snap", "db"))
		return err == nil && bytes.Contains(data, []byte(key))
	}
	write("/registry/configmaps/first")
	require.Eventually(t, func() bool { return onDisk("configmaps/first") }, time.Minute, 10*time.Millisecond)

	// A commit that was due when the first was seen may still take one renewal along.
	n := 0
	require.Eventually(t, func() bool {
		n++
		key := fmt.Sprint("/registry/leases/n", n)
		write(key)
		read := &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte("other")}}
		if _, err := kv.Txn(t.Context(), &pb.TxnRequest{Success: []*pb.RequestOp{{Request: read}}}); err != nil {
			return false
		}
		for range 3 {
			m.pause(commitInterval)
		}
		return !onDisk(key)
	}, 10*time.Second, time.Millisecond)
}

func TestALoneMemberLeadsWithoutWaitingForItsElectionTimeout(t *testing.T) {
	r := newRig(t)
	var err error
	r.tuning, err = Tune([]config.Arg{{Name: "election-timeout", Value: "50000"}, {Name: "heartbeat-interval", Value: "10000"}})
	require.NoError(t, err)
	for range 5 {
		m := r.start(r.options("a"))
		require.True(t, m.Leads())
		require.Less(t, time.Since(m.Started), 10*time.Second, "raft's clock has ticked")
		_, err := pb.NewKVClient(r.conn(m)).Put(t.Context(), &pb.PutRequest{Key: []byte("key")})
		require.NoError(t, err)
		m.Close()
	}
}
