package etcd

import (
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestACampaignAgainstAnOldLeaderLeavesTheNewOneAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	a, b := r.pair()
	term, leader := b.Leadership()
	require.True(t, b.Campaign(t.Context(), leader, term, 0))
	r.until("both follow b in the next term", func() bool {
		now, leader := a.Leadership()
		return b.Leads() && leader == b.ID() && now == term+1
	})

	require.False(t, a.Campaign(t.Context(), leader, term, 1), "it knows of a successor")
	require.True(t, a.Campaign(t.Context(), b.ID(), term, 0), "raft gets this one, from a term that is over")
	put, err := pb.NewKVClient(r.conn(a)).Put(t.Context(), &pb.PutRequest{Key: []byte("key")})
	require.NoError(t, err)
	require.Equal(t, term+1, put.Header.RaftTerm)
}
