package etcd

import (
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/membership"
)

func TestAMemberThatIsSentADatabaseKnowsThatItIsACopy(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var err error
	r.tuning, err = Tune([]config.Arg{{Name: "snapshot-count", Value: "5"}, {Name: "snapshot-catchup-entries", Value: "5"}})
	require.NoError(t, err)
	a, o := r.start(r.options("a")), r.options("b")
	require.NoError(t, a.Change(t.Context(), membership.Step{Action: membership.AddLearner, Name: o.Name, PeerURL: PeerURL(o.IP)}))
	o.Join = a.Listed()
	kv := pb.NewKVClient(r.conn(a))
	write := func() int64 {
		reply, err := kv.Put(t.Context(), &pb.PutRequest{Key: []byte("k")})
		require.NoError(t, err)
		return reply.Header.Revision
	}
	catchUp := func() *Member {
		b, err := Start(o)
		require.NoError(t, err)
		t.Cleanup(b.Close)
		revision := write()
		r.until("it has caught up", func() bool { return write() > 0 && b.Revision() >= revision })
		return b
	}
	b := catchUp()
	require.True(t, b.folder.IsCopy(), "a joiner")
	require.NoError(t, b.folder.MarkOwn(b.folder.Database()))
	require.NoError(t, b.Defragment(t.Context()))
	require.False(t, b.folder.IsCopy(), "its own database, defragmented")

	before := b.folder.Database()
	b.Close()
	for range 30 {
		write()
	}
	b = catchUp()
	require.NoError(t, b.folder.MarkOwn(before))
	require.True(t, b.folder.IsCopy())
}
