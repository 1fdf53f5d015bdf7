package fence

import (
	"context"
	"errors"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

const (
	// Prefix is that of the fence and the markers. It lies outside /quorate/, where every server would be woken by each change.
	Prefix = "/quorate-writes/"
	// Key is the fence. The whole cluster shares it, and only its revision counts.
	Key = Prefix + "fence"
)

var (
	// ErrNoEffect means that an attempt has changed nothing and never will, so that the write may be repeated.
	ErrNoEffect = errors.New("the write has had no effect")
	// ErrUnfit means that etcd has refused an attempt, perhaps only because of what was added to the write.
	ErrUnfit = errors.New("the write leaves no room for a fence")

	errOtherCluster = errors.New("the cluster has been reset or restored since the write was sent")
)

// A Fence sends writes so that they can be stopped later. The zero value is ready to use.
type Fence struct {
	seen atomic.Pointer[pb.ResponseHeader]
}

// Note takes the header of any reply. The more recent that is, the less history has to be searched for a write's outcome.
func (f *Fence) Note(header *pb.ResponseHeader) { f.seen.Store(header) }

// An Attempt is one copy of a write.
type Attempt struct {
	// Txn takes effect only if the fence has not been raised after Since.
	Txn   *pb.TxnRequest
	fence *Fence
	seen  *pb.ResponseHeader
}

// Try has send make an attempt at txn, and another each time that the fence has stopped one. It returns the reply to txn.
func (f *Fence) Try(txn *pb.TxnRequest, send func(Attempt) (*pb.TxnResponse, error)) (*pb.TxnResponse, error) {
	for {
		a := Attempt{fence: f, seen: f.seen.Load()}
		a.Txn = Guard(txn, a.unraised())
		reply, err := send(a)
		if errors.Is(err, rpctypes.ErrGRPCRequestTooLarge) || errors.Is(err, rpctypes.ErrGRPCTooManyOps) || errors.Is(err, rpctypes.ErrGRPCDuplicateKey) {
			return nil, ErrUnfit
		} else if err != nil {
			return nil, err
		}
		f.Note(reply.Header)
		if reply, held := Unguard(reply); held {
			return reply, nil
		}
	}
}

// Since returns a revision that the cluster had reached before the attempt was made.
func (a Attempt) Since() int64 { return a.seen.GetRevision() }

func (a Attempt) unraised() *pb.Compare {
	return &pb.Compare{Key: []byte(Key), Target: pb.Compare_MOD, Result: pb.Compare_LESS, TargetUnion: &pb.Compare_ModRevision{ModRevision: a.Since() + 1}}
}

// Raise returns a revision after which the attempt cannot take effect. It writes the fence only if nobody
// has since the attempt was made. So commit may repeat its transaction, and a copy that comes late does nothing.
func (a Attempt) Raise(ctx context.Context, commit func(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error)) (int64, error) {
	reply, err := commit(ctx, &pb.TxnRequest{Compare: []*pb.Compare{a.unraised()}, Success: []*pb.RequestOp{put(Key, nil)}})
	if err != nil {
		return 0, err
	}
	a.fence.Note(reply.Header)
	if reply.Header.Revision <= a.Since() || (a.seen != nil && a.seen.ClusterId != reply.Header.ClusterId) {
		return 0, errOtherCluster
	}
	return reply.Header.Revision, nil
}

func put(key string, value []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value}}}
}
