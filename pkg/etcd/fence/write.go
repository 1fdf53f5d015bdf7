// Package fence makes a write to etcd depend on a further condition, so that it can be
// kept from taking effect after it was sent.
package fence

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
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
	var op pb.RequestOp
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
	return Write{&pb.TxnRequest{Success: []*pb.RequestOp{&op}}, request}, true
}

func changesKeys(ops []*pb.RequestOp) bool {
	return slices.ContainsFunc(ops, func(op *pb.RequestOp) bool {
		nested := op.GetRequestTxn()
		return op.GetRequestPut() != nil || op.GetRequestDeleteRange() != nil || changesKeys(nested.GetSuccess()) || changesKeys(nested.GetFailure())
	})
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
