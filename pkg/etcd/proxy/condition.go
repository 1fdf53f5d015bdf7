package proxy

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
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
