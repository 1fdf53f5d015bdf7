package etcd

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/fence"
)

const (
	// lostWriteGrace is how long a write without a fence may take, once the member has caught up with a new leader.
	lostWriteGrace = 100 * time.Millisecond
	// A write that the member has applied is answered at once. answerTicks pauses of answerTick allow for any delay in
	// scheduling. They are counted, because a single timer would run out while the whole process is frozen.
	answerTicks, answerTick = 100, 10 * time.Millisecond
)

// errOutcomeUnknown is etcd's own error for a write that may have been lost with the leader.
var errOutcomeUnknown = rpctypes.ErrGRPCTimeoutDueToLeaderFail

// write runs a call that goes through raft. etcd would let one that is lost with its leader wait for 7 s, and then fail it.
func (g *gate) write(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	w, changesKeys := fence.AsWrite(req)
	_, isTxn := req.(*pb.TxnRequest)
	if isTxn && !changesKeys {
		return patiently(ctx, req, handle)
	}
	// A Put or a DeleteRange has to become a Txn, which handle does not take. So it passes by
	// etcd's interceptors, and may do so only where those would not refuse it.
	if isTxn || (changesKeys && g.member.votes() && (g.member.Leader() != 0 || !requiresLeader(ctx))) {
		kv, commit := info.Server.(pb.KVServer), handle
		if !isTxn {
			commit = txnHandler(kv)
		}
		if reply, err := g.exactlyOnce(ctx, w, kv, commit); !errors.Is(err, fence.ErrUnfit) {
			return reply, err
		}
	}
	// etcd's client repeats calls about leases and alarms by itself.
	return g.unlessLost(ctx, req, handle, g.giveUp)
}

func requiresLeader(ctx context.Context) bool {
	return slices.Contains(metadata.ValueFromIncomingContext(ctx, rpctypes.MetadataRequireLeaderKey), rpctypes.MetadataHasLeader)
}

func txnHandler(kv pb.KVServer) grpc.UnaryHandler {
	return func(ctx context.Context, req any) (any, error) { return kv.Txn(ctx, req.(*pb.TxnRequest)) }
}

// exactlyOnce repeats a write for as long as it proves to have been lost.
func (g *gate) exactlyOnce(ctx context.Context, w fence.Write, kv pb.KVServer, commit grpc.UnaryHandler) (any, error) {
	for {
		reply, err := g.fence.Try(w.Txn, func(a fence.Attempt) (*pb.TxnResponse, error) {
			database := g.member.store().Backend()
			reply, err := g.unlessLost(ctx, a.Txn, commit, func(ctx context.Context) error { return g.settle(ctx, kv, w, a, database) })
			txnReply, _ := reply.(*pb.TxnResponse)
			return txnReply, err
		})
		if err == nil {
			return w.Reply(reply), nil
		} else if !errors.Is(err, fence.ErrNoEffect) {
			return nil, err
		}
	}
}

// settle stops an attempt that was made on database, and says whether it may be repeated. ctx ends if etcd answers it after all.
func (g *gate) settle(ctx context.Context, kv pb.KVServer, w fence.Write, a fence.Attempt, database backend.Backend) error {
	end, err := a.Raise(ctx, func(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) { return g.insist(ctx, kv, txn) })
	if err != nil {
		return g.giveUp(ctx)
	}
	store := g.member.store()
	if store.Lacks(a.Since()+1, end, w.CouldCause) {
		return fence.ErrNoEffect
	}
	// The change is either this write's, and then its answer is on the way, or that of an equal write.
	for range answerTicks {
		if !watched.Pause(ctx, answerTick, nil) {
			return ctx.Err()
		}
	}
	if store.Backend() != database { // the member has skipped entries, and etcd does not answer for those
		return errOutcomeUnknown
	}
	return fence.ErrNoEffect
}

// unlessLost runs a call. If the leader changes meanwhile, the call ends with what settle returns, unless it is answered first.
func (g *gate) unlessLost(ctx context.Context, req any, handle grpc.UnaryHandler, settle func(context.Context) error) (any, error) {
	call, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(g.tenure.of(g.member), func() {
		var err error
		defer func() { end(err) }()
		defer contain("settle a write", &err)
		err = settle(call)
	})()
	reply, err := patiently(call, req, handle)
	if err != nil && call.Err() != nil && ctx.Err() == nil {
		err = context.Cause(call)
	}
	return reply, err
}

// insist commits a transaction that may be repeated, however often the leader changes.
func (g *gate) insist(ctx context.Context, kv pb.KVServer, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	for {
		reply, err := g.unlessLost(ctx, txn, txnHandler(kv), func(context.Context) error { return errOutcomeUnknown })
		if !errors.Is(err, errOutcomeUnknown) {
			txnReply, _ := reply.(*pb.TxnResponse)
			return txnReply, err
		}
	}
}

// giveUp returns once every write that the new leader took over has been answered.
func (g *gate) giveUp(ctx context.Context) error {
	for g.member.CatchUp(ctx) != nil { // it fails at each change of leader
		if !watched.Pause(ctx, answerTick, nil) {
			break
		}
	}
	watched.Pause(ctx, lostWriteGrace, nil)
	return errOutcomeUnknown
}

// tenure turns etcd's notice of a new leader into a context, so that a write needs no goroutine to wait for it.
type tenure struct {
	mu      sync.Mutex
	changed <-chan struct{}
	ctx     context.Context
	end     context.CancelFunc
}

// of returns a context that ends with the first call after the member has learned of another leader.
func (t *tenure) of(member gated) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	if changed := member.LeaderChanged(); changed != t.changed {
		if t.end != nil {
			t.end()
		}
		t.changed = changed
		t.ctx, t.end = context.WithCancel(context.Background())
	}
	return t.ctx
}
