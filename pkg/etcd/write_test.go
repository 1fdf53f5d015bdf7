package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/storage/backend"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/fence"
	"quorate.dev/quorate/pkg/etcd/revisions"
)

func putOp(key, value string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(value), PrevKv: true}}}
}

func deleteOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key), PrevKv: true}}}
}

// ifAt is a write as the API server makes it.
func ifAt(key string, revision int64, op *pb.RequestOp) *pb.TxnRequest {
	return &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}},
		Success: []*pb.RequestOp{op},
		Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(key)}}}},
	}
}

// stored returns a key as a quorum has it, or nil.
func stored(t *testing.T, kv pb.KVClient, key string) *mvccpb.KeyValue {
	t.Helper()
	reply, err := kv.Range(t.Context(), &pb.RangeRequest{Key: []byte(key)})
	require.NoError(t, err)
	if len(reply.Kvs) == 0 {
		return nil
	}
	return reply.Kvs[0]
}

// withNewDatabases reports another database each time while it is on, as if the member were sent one after another.
type withNewDatabases struct {
	*Member
	on atomic.Bool
}

func (m *withNewDatabases) store() revisions.Store {
	store := m.Member.store()
	if m.on.Load() {
		database := &struct{ backend.Backend }{m.server.Backend()}
		store.Backend = func() backend.Backend { return database }
	}
	return store
}

func TestWritesThatAreLostWithTheLeaderRunOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	a, b := r.pair()
	members := []*Member{a, b, r.join(a, "c")}
	newDatabases := &withNewDatabases{Member: b}
	b.gate.open(b.present, newDatabases)
	via := pb.NewKVClient(r.conn(b))
	// other returns the two members other than b, once one of them leads.
	other := func() (leader, follower *Member) {
		r.until("all follow a member other than b", func() bool {
			if b.Leads() {
				_ = b.MoveLeader(t.Context(), a.ID())
			}
			if leader, follower = a, members[2]; follower.Leads() {
				leader, follower = follower, leader
			}
			return leader.Leads() && b.CatchUp(t.Context()) == nil && follower.CatchUp(t.Context()) == nil && b.Leader() == leader.ID()
		})
		return leader, follower
	}
	replace := func(leader, successor *Member) {
		term, _ := successor.Leadership()
		successor.Campaign(t.Context(), leader.ID(), term, 0)
		r.until("there is a new leader", func() bool { return b.Leader() != 0 && b.Leader() != leader.ID() })
	}
	// lose makes the writes through b while the leader hears nothing.
	lose := func(writes ...func() error) error {
		leader, follower := other()
		leader.server.PauseSending()
		defer leader.server.ResumeSending()
		var sent sync.WaitGroup
		errs := make([]error, len(writes))
		for i, write := range writes {
			sent.Go(func() { errs[i] = write() })
		}
		r.until("they are under way", func() bool { return b.gate.writes.Load() == int64(len(writes)) || b.Leader() != leader.ID() })
		replace(leader, follower)
		sent.Wait()
		return errors.Join(errs...)
	}
	put := func(kv pb.KVClient, key string) func() error {
		return func() error {
			_, err := kv.Put(t.Context(), &pb.PutRequest{Key: []byte(key)})
			return err
		}
	}

	t.Run("the fence is not written while all is well", func(t *testing.T) {
		require.NoError(t, put(via, "doomed")())
		require.Nil(t, stored(t, via, fence.Key))
	})
	t.Run("each kind is repeated", func(t *testing.T) {
		var created, read *pb.TxnResponse
		var deleted *pb.DeleteRangeResponse
		require.NoError(t, lose(put(via, "put"), func() (err error) {
			created, err = via.Txn(t.Context(), ifAt("new", 0, putOp("new", "value")))
			return err
		}, func() (err error) {
			deleted, err = via.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("doomed")})
			return err
		}, func() (err error) {
			read, err = via.Txn(t.Context(), &pb.TxnRequest{Success: ifAt("absent", 0, nil).Failure})
			return err
		}))
		require.EqualValues(t, 1, stored(t, via, "put").Version)
		require.True(t, created.Succeeded)
		require.Equal(t, stored(t, via, "new").ModRevision, created.Header.Revision)
		require.EqualValues(t, 1, deleted.Deleted)
		require.Len(t, read.Responses, 1)
		require.NotNil(t, stored(t, via, fence.Key))
	})
	t.Run("an equal write is not taken for the lost one", func(t *testing.T) {
		require.NoError(t, put(pb.NewKVClient(r.conn(a)), "twin")())
		require.NoError(t, lose(put(via, "twin")))
		require.EqualValues(t, 2, stored(t, via, "twin").Version)
	})
	t.Run("after a new database, only a write that has left no trace is repeated", func(t *testing.T) {
		newDatabases.on.Store(true)
		defer newDatabases.on.Store(false)
		require.NoError(t, lose(put(via, "traceless")))
		var err error
		var version int64
		for i := 0; err == nil && i < 10; i++ { // a write that is slow to begin reaches the next leader, and is not lost
			require.NoError(t, put(pb.NewKVClient(r.conn(a)), "unknown")())
			version = stored(t, via, "unknown").Version
			err = lose(put(via, "unknown"))
		}
		require.ErrorIs(t, err, rpctypes.ErrGRPCTimeoutDueToLeaderFail)
		require.Equal(t, version, stored(t, via, "unknown").Version)
	})
	t.Run("writers that race through all members count right", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), testDeadline)
		defer cancel()
		var writers sync.WaitGroup
		var puts, swaps atomic.Int64
		stop, errs := make(chan struct{}), make([]error, 4*len(members))
		for i := range errs {
			kv := pb.NewKVClient(r.conn(members[i%len(members)]))
			writers.Go(func() {
				for at := int64(0); errs[i] == nil && !watched.Closed(stop); {
					var swap *pb.TxnResponse
					if i%2 == 0 {
						_, errs[i] = kv.Put(ctx, &pb.PutRequest{Key: []byte("puts"), Value: fmt.Append(nil, i, at)})
						at = puts.Add(1)
					} else if swap, errs[i] = kv.Txn(ctx, ifAt("swaps", at, putOp("swaps", fmt.Sprint(at)))); swap.GetSucceeded() {
						at = swap.Header.Revision
						swaps.Add(1)
					} else if errs[i] == nil {
						at = swap.Responses[0].GetResponseRange().Kvs[0].ModRevision
					}
				}
			})
		}
		for range 4 {
			leader, follower := other()
			before := puts.Load()
			r.until("writes flow", func() bool { return puts.Load() > before+20 })
			leader.server.PauseSending()
			replace(leader, follower)
			leader.server.ResumeSending()
		}
		close(stop)
		writers.Wait()
		require.NoError(t, errors.Join(errs...))
		require.Equal(t, puts.Load(), stored(t, via, "puts").Version)
		require.Equal(t, swaps.Load(), stored(t, via, "swaps").Version)
	})
}
