package fence

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

func TestWhichChangesAWriteCouldCause(t *testing.T) {
	putting := func(key, value string) *mvccpb.Event {
		return &mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte(key), Value: []byte(value)}}
	}
	deleting := func(key string) *mvccpb.Event {
		return &mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte(key)}}
	}
	between := func(from, to string) any { return &pb.DeleteRangeRequest{Key: []byte(from), RangeEnd: []byte(to)} }
	for name, c := range map[string]struct {
		request any
		yes, no []*mvccpb.Event
	}{
		"put":            {&pb.PutRequest{Key: []byte("b"), Value: []byte("1")}, []*mvccpb.Event{putting("b", "1")}, []*mvccpb.Event{putting("b", "2"), putting("c", "1"), deleting("b")}},
		"put, any value": {&pb.PutRequest{Key: []byte("b"), IgnoreValue: true}, []*mvccpb.Event{putting("b", "1")}, []*mvccpb.Event{putting("c", "")}},
		"nested":         {Guard(&pb.TxnRequest{Failure: []*pb.RequestOp{put("b", nil)}}), []*mvccpb.Event{putting("b", "")}, []*mvccpb.Event{deleting("b")}},
		"delete":         {between("b", ""), []*mvccpb.Event{deleting("b")}, []*mvccpb.Event{deleting("bb"), putting("b", "")}},
		"range":          {between("b", "d"), []*mvccpb.Event{deleting("b"), deleting("c")}, []*mvccpb.Event{deleting("a"), deleting("d")}},
		"endless range":  {between("b", "\x00"), []*mvccpb.Event{deleting("z")}, []*mvccpb.Event{deleting("a")}},
	} {
		w, ok := AsWrite(c.request)
		require.True(t, ok, name)
		for _, change := range c.yes {
			require.True(t, w.CouldCause(change), "%s: %v", name, change)
		}
		for _, change := range c.no {
			require.False(t, w.CouldCause(change), "%s: %v", name, change)
		}
	}
}

func TestAFenceProvesNothingInAnotherCluster(t *testing.T) {
	raise := func(reply *pb.ResponseHeader) error {
		a := Attempt{fence: &Fence{}, seen: &pb.ResponseHeader{ClusterId: 1, Revision: 10}}
		_, err := a.Raise(t.Context(), func(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error) {
			return &pb.TxnResponse{Header: reply}, nil
		})
		return err
	}
	require.NoError(t, raise(&pb.ResponseHeader{ClusterId: 1, Revision: 11}))
	require.ErrorIs(t, raise(&pb.ResponseHeader{ClusterId: 2, Revision: 11}), errOtherCluster)
	require.ErrorIs(t, raise(&pb.ResponseHeader{ClusterId: 1, Revision: 10}), errOtherCluster, "its revisions have gone back")
}
