package fence

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// Marked is a transaction that puts an ID of its own into a marker key if it succeeds. That tells it from an
// equal one when the member that took it is gone. All servers share 256 markers, so nothing has to be cleaned up.
type Marked struct {
	Txn *pb.TxnRequest
	// ops is the original's branch for success.
	ops    []*pb.RequestOp
	marker string
	id     []byte
}

// Read answers a request for keys.
type Read func(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error)

// Mark reports false for a transaction whose reply could not be made again from the history. That is one which
// writes when it fails, or does anything but puts and one delete when it succeeds. Kubernetes sends no such.
func Mark(txn *pb.TxnRequest) (Marked, bool) {
	others := slices.DeleteFunc(slices.Clone(txn.Success), func(op *pb.RequestOp) bool { return op.GetRequestPut() != nil })
	if changesKeys(txn.Failure) || len(others) > 1 || (len(others) == 1 && others[0].GetRequestDeleteRange() == nil) {
		return Marked{}, false
	}
	m := Marked{ops: txn.Success, id: make([]byte, 16)}
	_, _ = rand.Read(m.id) // it never fails
	m.marker = fmt.Sprintf("%s%02x", Prefix, m.id[0])
	m.Txn = &pb.TxnRequest{Compare: txn.Compare, Success: append(slices.Clip(txn.Success), put(m.marker, m.id)), Failure: txn.Failure}
	return m, true
}

// Unmark turns the reply to Txn into the reply to the original.
func (m Marked) Unmark(reply *pb.TxnResponse) *pb.TxnResponse {
	if reply.Succeeded {
		reply.Responses = reply.Responses[:len(m.ops)]
	}
	return reply
}

// Outcome returns the reply that Txn has had, if it succeeded after revision since. If it has not, the error is
// ErrNoEffect. Call it once no copy of Txn can take effect any more. read must ask a quorum.
func (m Marked) Outcome(ctx context.Context, since int64, read Read) (*pb.TxnResponse, error) {
	for at := int64(0); ; { // from the marker's present value back through its earlier ones
		found, err := read(ctx, &pb.RangeRequest{Key: []byte(m.marker), Revision: at})
		switch {
		case err != nil:
			return nil, err
		case len(found.Kvs) == 0 || found.Kvs[0].ModRevision <= since:
			return nil, ErrNoEffect
		case bytes.Equal(found.Kvs[0].Value, m.id):
			header := proto.CloneOf(found.Header)
			header.Revision = found.Kvs[0].ModRevision
			return m.replyAt(ctx, header, read)
		case found.Kvs[0].Version == 1:
			return nil, ErrNoEffect
		}
		at = found.Kvs[0].ModRevision - 1
	}
}

// replyAt makes the reply of a Txn that has succeeded at the header's revision.
func (m Marked) replyAt(ctx context.Context, header *pb.ResponseHeader, read Read) (*pb.TxnResponse, error) {
	reply, before := &pb.TxnResponse{Header: header, Succeeded: true}, header.Revision-1
	for _, op := range m.Txn.Success {
		answer, own := &pb.ResponseOp{}, &pb.ResponseHeader{Revision: header.Revision}
		if del := op.GetRequestDeleteRange(); del != nil {
			old, err := read(ctx, &pb.RangeRequest{Key: del.Key, RangeEnd: del.RangeEnd, Revision: before, CountOnly: !del.PrevKv})
			if err != nil {
				return nil, err
			}
			answer.Response = &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: &pb.DeleteRangeResponse{Header: own, Deleted: old.Count, PrevKvs: old.Kvs}}
		} else {
			done := &pb.PutResponse{Header: own}
			if op.GetRequestPut().PrevKv {
				old, err := read(ctx, &pb.RangeRequest{Key: op.GetRequestPut().Key, Revision: before})
				if err != nil {
					return nil, err
				} else if len(old.Kvs) > 0 {
					done.PrevKv = old.Kvs[0]
				}
			}
			answer.Response = &pb.ResponseOp_ResponsePut{ResponsePut: done}
		}
		reply.Responses = append(reply.Responses, answer)
	}
	return reply, nil
}
