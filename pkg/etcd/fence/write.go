// Package fence finds out what became of a write to etcd that has got no answer, so that it can be repeated safely.
//
// Such a write may still be on its way. So each is sent on the condition that one key, the fence, has not been
// written since. Once the fence has been raised, the write has either taken effect or never will. All of this
// is made of ordinary transactions, so it works with members of any release.
package fence

import (
	"bytes"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// A Write is a request that can change keys, in the form of a transaction.
type Write struct {
	Txn *pb.TxnRequest
	// original is the Put, DeleteRange or Txn that the client sent.
	original any
}

// AsWrite reports false for a request that changes no key.
func AsWrite(request any) (Write, bool) {
	op := &pb.RequestOp{}
	switch r := request.(type) {
	case *pb.TxnRequest:
		return Write{r, r}, changesKeys(r.GetSuccess()) || changesKeys(r.GetFailure())
	case *pb.PutRequest:
		op.Request = &pb.RequestOp_RequestPut{RequestPut: r}
	case *pb.DeleteRangeRequest:
		op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}
	default:
		return Write{}, false
	}
	return Write{&pb.TxnRequest{Success: []*pb.RequestOp{op}}, request}, true
}

// hasOp looks through ops, and through both branches of the transactions among them.
func hasOp(ops []*pb.RequestOp, match func(*pb.RequestOp) bool) bool {
	return slices.ContainsFunc(ops, func(op *pb.RequestOp) bool {
		nested := op.GetRequestTxn()
		return match(op) || hasOp(nested.GetSuccess(), match) || hasOp(nested.GetFailure(), match)
	})
}

func changesKeys(ops []*pb.RequestOp) bool {
	return hasOp(ops, func(op *pb.RequestOp) bool { return op.GetRequestPut() != nil || op.GetRequestDeleteRange() != nil })
}

// CouldCause reports whether a change may be the work of this write.
func (w Write) CouldCause(change *mvccpb.Event) bool {
	causes := func(op *pb.RequestOp) bool {
		if change.Type == mvccpb.Event_DELETE {
			return covers(op.GetRequestDeleteRange(), change.Kv.Key)
		}
		put := op.GetRequestPut()
		return put != nil && bytes.Equal(put.Key, change.Kv.Key) && (put.IgnoreValue || bytes.Equal(put.Value, change.Kv.Value))
	}
	return hasOp(w.Txn.Success, causes) || hasOp(w.Txn.Failure, causes)
}

func covers(r *pb.DeleteRangeRequest, key []byte) bool {
	if len(r.GetRangeEnd()) == 0 {
		return r != nil && bytes.Equal(r.Key, key)
	}
	endless := bytes.Equal(r.RangeEnd, []byte{0})
	return bytes.Compare(key, r.Key) >= 0 && (endless || bytes.Compare(key, r.RangeEnd) < 0)
}

// Reply turns the reply to Txn into the reply to the client's request.
func (w Write) Reply(reply *pb.TxnResponse) proto.Message {
	switch w.original.(type) {
	case *pb.PutRequest:
		return &pb.PutResponse{Header: reply.Header, PrevKv: reply.Responses[0].GetResponsePut().GetPrevKv()}
	case *pb.DeleteRangeRequest:
		deleted := reply.Responses[0].GetResponseDeleteRange()
		return &pb.DeleteRangeResponse{Header: reply.Header, Deleted: deleted.GetDeleted(), PrevKvs: deleted.GetPrevKvs()}
	}
	return reply
}

// Guard returns a transaction that does what txn does if all conditions hold, and otherwise nothing.
//
// Only the branch for failure is nested. So the usual reply needs no change, and a member's gate still sees what is put.
func Guard(txn *pb.TxnRequest, conditions ...*pb.Compare) *pb.TxnRequest {
	return &pb.TxnRequest{
		Compare: slices.Concat(conditions, txn.Compare),
		Success: txn.Success,
		Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Compare: conditions, Success: txn.Failure}}}},
	}
}

// Unguard turns the reply to a transaction from [Guard] into the reply to the original.
// held is false if a condition failed, so that nothing was done.
func Unguard(reply *pb.TxnResponse) (_ *pb.TxnResponse, held bool) {
	if reply.Succeeded {
		return reply, true
	}
	nested := reply.Responses[0].GetResponseTxn()
	return &pb.TxnResponse{Header: reply.Header, Responses: nested.GetResponses()}, nested.GetSucceeded()
}
