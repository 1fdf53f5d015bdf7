package etcd

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/etcd/fence"
	"quorate.dev/quorate/pkg/etcd/proxy"
)

// brokenStream hands its request to lose, and then fails as a broken connection does.
type brokenStream struct {
	grpc.ClientStream
	lose func(*pb.TxnRequest)
}

func (s brokenStream) SendMsg(request any) error {
	s.lose(request.(*pb.TxnRequest))
	return nil
}

func (brokenStream) RecvMsg(any) error { return status.Error(codes.Unavailable, "connection reset") }

// afterDeath returns a client of a proxy whose first voter dies with the first transaction, which goes to lose.
func (r *rig) afterDeath(m *Member, lose func(*pb.TxnRequest)) pb.KVClient {
	fit, die := context.WithCancel(r.Context())
	dying, err := grpc.NewClient(r.conn(m).Target(), grpc.WithTransportCredentials(credentials.NewTLS(r.pool.tls)), grpc.WithStreamInterceptor(
		func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption) (grpc.ClientStream, error) {
			die()
			return brokenStream{lose: lose}, nil
		}))
	require.NoError(r, err)
	r.Cleanup(func() { _ = dying.Close() })
	p := &proxy.Etcd{}
	state, err := pb.NewMaintenanceClient(r.conn(m)).Status(r.Context(), &pb.StatusRequest{})
	require.NoError(r, err)
	p.Fence.Note(state.Header)
	return pb.NewKVClient(r.serve(p, proxy.Upstream{Conn: dying, Fit: fit, Remote: true}, proxy.Upstream{Conn: r.conn(m), Fit: r.Context(), Remote: true}))
}

func TestTheProxyLearnsWhatADeadMemberHasDone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	m := r.start(r.options("a"))
	direct := pb.NewKVClient(r.conn(m))

	t.Run("a write that was made gets the reply that was lost", func(t *testing.T) {
		for _, op := range []*pb.RequestOp{putOp("made", "1"), putOp("made", "2"), deleteOp("made")} {
			var lost *pb.TxnResponse
			var others error
			reply, err := r.afterDeath(m, func(txn *pb.TxnRequest) {
				lost, _ = direct.Txn(t.Context(), txn)
				for range 2 { // later writes that draw the same marker
					_, others = direct.Put(t.Context(), &pb.PutRequest{Key: txn.Success[1].GetRequestPut().Key})
				}
			}).Txn(t.Context(), ifAt("made", stored(t, direct, "made").GetModRevision(), op))
			require.NoError(t, err)
			require.NoError(t, others)
			require.True(t, lost.GetSucceeded())
			lost.Responses = lost.Responses[:1]
			require.True(t, proto.Equal(lost, reply), "lost: %v\nmade again: %v", lost, reply)
		}
	})
	t.Run("one that was not is repeated, and its first copy does nothing later", func(t *testing.T) {
		var late *pb.TxnRequest
		reply, err := r.afterDeath(m, func(txn *pb.TxnRequest) { late = txn }).Txn(t.Context(), ifAt("late", 0, putOp("late", "")))
		require.NoError(t, err)
		require.Equal(t, stored(t, direct, "late").ModRevision, reply.Header.Revision)
		_, err = direct.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("late")})
		require.NoError(t, err)
		_, err = direct.Txn(t.Context(), late)
		require.NoError(t, err)
		require.Nil(t, stored(t, direct, "late"))
	})
	t.Run("an equal write is not taken for it", func(t *testing.T) {
		create := ifAt("twin", 0, putOp("twin", "same"))
		reply, err := r.afterDeath(m, func(*pb.TxnRequest) { _, _ = direct.Txn(t.Context(), create) }).Txn(t.Context(), create)
		require.NoError(t, err)
		require.False(t, reply.Succeeded)
		require.Equal(t, "same", string(reply.Responses[0].GetResponseRange().Kvs[0].Value))
	})
	t.Run("without the history it fails, and is not repeated", func(t *testing.T) {
		_, err := r.afterDeath(m, func(txn *pb.TxnRequest) {
			_, _ = direct.Txn(t.Context(), txn)
			later, _ := direct.Put(t.Context(), &pb.PutRequest{Key: txn.Success[1].GetRequestPut().Key})
			_, _ = direct.Compact(t.Context(), &pb.CompactionRequest{Revision: later.GetHeader().GetRevision()})
		}).Put(t.Context(), &pb.PutRequest{Key: []byte("compacted")})
		require.Equal(t, codes.Unavailable, status.Code(err))
		require.EqualValues(t, 1, stored(t, direct, "compacted").Version)
	})
}

func TestFencesAndConditionsLeaveRepliesAndLimitsAsTheyAre(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	m := r.start(r.options("a"))
	direct := pb.NewKVClient(r.conn(m))
	for _, remote := range []bool{false, true} {
		t.Run(fmt.Sprint("remote=", remote), func(t *testing.T) {
			kv, key := pb.NewKVClient(r.serve(&proxy.Etcd{}, proxy.Upstream{Conn: r.conn(m), Fit: t.Context(), Remote: remote})), fmt.Sprint(remote)
			holds := func(value string) {
				_, err := kv.Put(t.Context(), &pb.PutRequest{Key: []byte("role"), Value: []byte(value)})
				require.NoError(t, err)
			}
			holds("me")
			ctx := proxy.OnlyWhile(t.Context(), "role", "me")
			created, err := kv.Txn(ctx, ifAt(key, 0, putOp(key, "1")))
			require.NoError(t, err)
			require.Equal(t, stored(t, kv, key).ModRevision, created.Header.Revision)
			require.Len(t, created.Responses, 1)
			conflict, err := kv.Txn(ctx, ifAt(key, 0, putOp(key, "2")))
			require.NoError(t, err)
			require.False(t, conflict.Succeeded)
			require.Equal(t, "1", string(conflict.Responses[0].GetResponseRange().Kvs[0].Value))

			holds("another")
			_, err = kv.Txn(ctx, ifAt(key, created.Header.Revision, putOp(key, "3")))
			require.ErrorIs(t, err, proxy.ErrConditionEnded)
			_, err = kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(key)})
			require.ErrorIs(t, err, proxy.ErrConditionEnded)
			read, err := kv.Txn(ctx, &pb.TxnRequest{Success: ifAt(key, 0, nil).Failure})
			require.NoError(t, err, "reads have no condition")
			require.Equal(t, "1", string(read.Responses[0].GetResponseRange().Kvs[0].Value))

			most := &pb.TxnRequest{}
			for i := range m.server.Cfg.MaxTxnOps {
				most.Failure = append(most.Failure, putOp(fmt.Sprint("many/", i), ""))
			}
			most.Success = most.Failure
			_, err = kv.Txn(t.Context(), most)
			require.NoError(t, err)
			large := func(spare int) error {
				_, err := kv.Put(t.Context(), &pb.PutRequest{Key: []byte("k"), Value: []byte(strings.Repeat(".", int(m.server.Cfg.MaxRequestBytes)-spare))})
				return err
			}
			require.NoError(t, large(50))
			require.ErrorIs(t, large(0), rpctypes.ErrGRPCRequestTooLarge)

			alarm := func(action pb.AlarmRequest_AlarmAction) {
				_, err := m.server.Alarm(t.Context(), &pb.AlarmRequest{Action: action, MemberID: uint64(m.ID()), Alarm: pb.AlarmType_NOSPACE})
				require.NoError(t, err)
			}
			alarm(pb.AlarmRequest_ACTIVATE)
			defer alarm(pb.AlarmRequest_DEACTIVATE)
			require.ErrorIs(t, large(1<<20), rpctypes.ErrGRPCNoSpace)
			deleted, err := kv.Txn(t.Context(), ifAt(key, created.Header.Revision, deleteOp(key)))
			require.NoError(t, err, "a delete needs no space")
			require.True(t, deleted.Succeeded)

			markers, err := direct.Range(t.Context(), &pb.RangeRequest{Key: []byte(fence.Prefix), RangeEnd: []byte(fence.Prefix + "~"), CountOnly: true})
			require.NoError(t, err)
			require.Equal(t, remote, markers.Count > 0, "only a write to a remote member has a marker")
		})
	}
}
