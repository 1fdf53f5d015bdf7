package proxy

import (
	"cmp"
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/etcd/fence"
)

// write runs a write on one voter, and sends the client its reply. again is set if it has certainly had no effect.
func (e *Etcd) write(ctx context.Context, up Upstream, w fence.Write, conditions []*pb.Compare, client grpc.ServerStream) (again bool, err error) {
	txn := w.Txn
	if len(conditions) > 0 {
		txn = fence.Guard(txn, conditions...)
	}
	reply, err := e.commit(ctx, up, txn)
	if err != nil {
		return errors.Is(err, ErrElsewhere) || errors.Is(err, fence.ErrNoEffect), err
	}
	if len(conditions) > 0 {
		var held bool
		if reply, held = fence.Unguard(reply); !held {
			return false, ErrConditionEnded
		}
	}
	raw, err := proto.Marshal(w.Reply(reply))
	if err != nil {
		return false, err
	}
	return false, client.SendMsg((*frame)(&raw))
}

// commit runs txn on one voter. If that is remote and gives no answer, it learns the outcome from the others.
// The server's own member needs none of that: its gate deals with a lost leader, and it dies only with this proxy.
func (e *Etcd) commit(ctx context.Context, up Upstream, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	if !up.Remote {
		return up.txn(ctx, txn)
	}
	marked, ok := fence.Mark(txn)
	if !ok {
		return up.txn(ctx, txn)
	}
	reply, err := e.Fence.Try(marked.Txn, func(a fence.Attempt) (*pb.TxnResponse, error) {
		reply, err := up.whileFit().txn(ctx, a.Txn)
		switch {
		case errors.Is(err, rpctypes.ErrGRPCNoSpace):
			// A delete needs no space, but its marker does. etcd gives this answer also to the write that it has just let fill the quota.
			if reply, failure := marked.Outcome(ctx, a.Since(), e.read); errors.Is(failure, fence.ErrNoEffect) {
				return nil, fence.ErrUnfit
			} else if failure == nil {
				return reply, nil
			}
		case inDoubt(ctx, err):
			e.Stale()
			if reply, failure := e.settle(ctx, a, marked); failure == nil || errors.Is(failure, fence.ErrNoEffect) {
				return reply, failure
			}
		}
		return reply, err
	})
	switch {
	case errors.Is(err, fence.ErrUnfit):
		return up.txn(ctx, txn)
	case err != nil:
		return nil, err
	}
	return marked.Unmark(reply), nil
}

// inDoubt reports whether a write that ended with err may have taken effect, or still may.
func inDoubt(ctx context.Context, err error) bool {
	refused := errors.Is(err, ErrElsewhere) || errors.Is(err, rpctypes.ErrGRPCNoLeader)
	return !refused && (cutOff(ctx, err) || status.Code(err) == codes.Unavailable)
}

// settle keeps an attempt from taking effect from now on, and finds out whether it has.
func (e *Etcd) settle(ctx context.Context, a fence.Attempt, marked fence.Marked) (*pb.TxnResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, voterTimeout)
	defer cancel()
	ctx = Direct(metadata.NewOutgoingContext(ctx, nil)) // the client may have asked not to wait for a leader
	_, err := a.Raise(ctx, func(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
		reply := &pb.TxnResponse{}
		return reply, e.ask(ctx, pb.KV_Txn_FullMethodName, txn, reply)
	})
	if err != nil {
		return nil, err
	}
	return marked.Outcome(ctx, a.Since(), e.read)
}

func (e *Etcd) read(ctx context.Context, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	reply := &pb.RangeResponse{}
	return reply, e.ask(ctx, pb.KV_Range_FullMethodName, request, reply)
}

// ask repeats a call, which must allow that, until some voter answers it.
func (e *Etcd) ask(ctx context.Context, method string, request, reply proto.Message) error {
	return e.withVoter(ctx, func(up Upstream) (again bool, err error) {
		err = up.whileFit().invoke(ctx, method, request, reply)
		return cutOff(ctx, err) || status.Code(err) == codes.Unavailable, err
	})
}

// whileFit is for a call that can be cut off safely, and so need not wait until the voter is known to be dead.
func (up Upstream) whileFit() Upstream {
	up.Alive = up.Fit
	return up
}

func (up Upstream) txn(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	reply := &pb.TxnResponse{}
	return reply, up.invoke(ctx, pb.KV_Txn_FullMethodName, txn, reply)
}

// invoke differs from a connection's Invoke in that it returns ErrElsewhere if nothing was sent.
func (up Upstream) invoke(ctx context.Context, method string, request, reply proto.Message) error {
	alive := cmp.Or(up.Alive, context.Background())
	if alive.Err() != nil {
		return ErrElsewhere
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(alive, cancel)()
	member, err := up.Conn.NewStream(ctx, &grpc.StreamDesc{}, method)
	if err != nil {
		return ErrElsewhere
	}
	_ = member.SendMsg(request) // RecvMsg reports any failure
	if err = member.RecvMsg(reply); err != nil && alive.Err() != nil {
		return errSilent
	}
	return err
}
