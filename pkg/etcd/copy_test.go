package etcd

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func TestAMemberThatIsSentADatabaseIsACopyAndSlowsLargeWrites(t *testing.T) {
	r := newRig(t)
	var err error
	r.tuning, err = Tune([]config.Arg{{Name: "snapshot-count", Value: "50"}, {Name: "snapshot-catchup-entries", Value: "5"}})
	require.NoError(t, err)
	a, o := r.start(r.options("a")), r.options("b")
	require.NoError(t, a.Change(t.Context(), quorum.Step{Action: quorum.AddLearner, Name: o.Name, PeerURL: PeerURL(o.IP)}))
	o.Join = a.Listed()
	kv := pb.NewKVClient(r.conn(a))
	write := func() int64 {
		reply, err := kv.Put(t.Context(), &pb.PutRequest{Key: []byte("k")})
		require.NoError(t, err)
		return reply.Header.Revision
	}
	b := r.start(o) // from the log: after sending a database, etcd would not shorten that
	require.True(t, b.folder.IsCopy(), "a joiner")
	require.NoError(t, b.folder.MarkOwn(b.folder.Database()))
	require.NoError(t, b.Defragment(t.Context()))
	require.False(t, b.folder.IsCopy(), "its own database, defragmented")

	before := b.folder.Database()
	b.Close()
	var revision int64
	for range 60 {
		revision = write()
	}
	b, err = Start(o)
	require.NoError(t, err)
	t.Cleanup(b.Close)
	r.until("it has caught up", func() bool { return b.Revision() >= revision })
	require.NoError(t, b.folder.MarkOwn(before))
	require.True(t, b.folder.IsCopy())

	large := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 1<<20)}
	r.until("the sender asks all to slow down", func() bool {
		_, err := kv.Put(t.Context(), large)
		_, probes := r.pool.Probe(t.Context(), a.Listed(), 0)
		b.NoteLogs(probes)
		return err == nil && b.gate.throttle.others.Load()
	})
	ctx, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
	defer cancel()
	require.NoError(t, b.gate.throttle.wait(ctx, large))
	require.NoError(t, b.gate.throttle.wait(ctx, large))
	require.ErrorIs(t, b.gate.throttle.wait(ctx, large), errThrottled)
	require.NoError(t, b.gate.throttle.wait(ctx, &pb.PutRequest{Key: []byte("small")}))
}
