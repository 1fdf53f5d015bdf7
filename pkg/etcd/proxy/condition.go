package proxy

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/etcd/fence"
)

// ErrConditionEnded is the answer to a write that was not made, because a key named by [OnlyWhile]
// has another value or is gone. etcd's client does not repeat the write. Test for it with errors.Is.
var ErrConditionEnded = status.Error(codes.FailedPrecondition, "the write was refused, because its sender no longer has the role in which it was sent")

// conditionHeader holds a key and then its value, for each condition.
const conditionHeader = "quorate-only-while-bin"

// OnlyWhile returns a context whose writes through the proxy take effect only if key holds value in the same
// transaction. That covers Txn, Put and Delete, but not leases or compaction. Reads are unaffected. Conditions add up.
func OnlyWhile(ctx context.Context, key, value string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, conditionHeader, key, conditionHeader, value)
}

// takeConditions removes what OnlyWhile has put into md, and returns it.
func takeConditions(md metadata.MD) (conditions []*pb.Compare) {
	for pairs := md.Get(conditionHeader); len(pairs) >= 2; pairs = pairs[2:] {
		conditions = append(conditions, &pb.Compare{
			Key: []byte(pairs[0]), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(pairs[1])},
		})
	}
	md.Delete(conditionHeader)
	return conditions
}

// decodeWrite reports false for a call that changes no key.
func decodeWrite(method string, request frame) (_ fence.Write, ok bool, _ error) {
	var message proto.Message
	switch method {
	case pb.KV_Txn_FullMethodName:
		message = &pb.TxnRequest{}
	case pb.KV_Put_FullMethodName:
		message = &pb.PutRequest{}
	case pb.KV_DeleteRange_FullMethodName:
		message = &pb.DeleteRangeRequest{}
	default:
		return fence.Write{}, false, nil
	}
	if err := proto.Unmarshal(request, message); err != nil {
		return fence.Write{}, false, status.Errorf(codes.InvalidArgument, "the request cannot be read: %v", err)
	}
	write, ok := fence.AsWrite(message)
	return write, ok, nil
}

// guard makes the call depend on conditions, if it is a write.
func (c *call) guard(conditions []*pb.Compare) error {
	if len(conditions) == 0 {
		return nil
	}
	write, ok, err := decodeWrite(c.method, c.first)
	if !ok {
		return err
	}
	c.method = pb.KV_Txn_FullMethodName
	c.restore = func(raw frame) (frame, error) {
		reply := &pb.TxnResponse{}
		if err := proto.Unmarshal(raw, reply); err != nil {
			return nil, err
		}
		reply, held := fence.Unguard(reply)
		if !held {
			return nil, ErrConditionEnded
		}
		return proto.Marshal(write.Reply(reply))
	}
	c.first, err = proto.Marshal(fence.Guard(write.Txn, conditions...))
	return err
}
