package etcd

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/raft/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/fence"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/revisions"
)

const (
	forever = 100 * 365 * 24 * time.Hour
	// These headers mark the Status reply of a member that turns clients away,
	// and of one that is about to stop.
	drainingHeader = "quorate-draining"
	leavingHeader  = "quorate-leaving"
	// These carry Member.Impaired and Member.Durable.
	impairedHeader = "quorate-impaired"
	durableHeader  = "quorate-durable"
	// This marks a member that asks all to slow their large writes.
	overfullHeader = "quorate-overfull"
	// This carries Options.Witness.
	witnessHeader = "quorate-witness"
)

// gate stands before every gRPC call into the member. It holds writes during a hand-over,
// repeats those that are lost with a leader, turns clients away from a member that is leaving,
// and keeps calls out of one that has stopped, where some would crash the process.
type gate struct {
	calls, writes tally
	stopping      func() bool
	witness       func() quorum.Witnessed
	throttle      throttle
	fence         fence.Fence
	tenure        tenure
	// wrote is set after each write but that of a Lease.
	wrote atomic.Bool

	mu        sync.Mutex
	present   func() bool
	awayUntil time.Time
	// busy counts the tasks for which clients are sent away, however long those take.
	busy int
	held chan struct{}
	// watches ends when the long-lived streams must.
	watches    context.Context
	endWatches context.CancelFunc

	member gated
}

// gated is what the gate asks of its member, and only while that is present.
type gated interface {
	Leader() quorum.ID
	LeaderChanged() <-chan struct{}
	CatchUp(ctx context.Context) error
	Impaired() bool
	Durable() uint64
	Storage() quorum.Storage
	store() revisions.Store
	votes() bool
}

func newGate() *gate {
	g := &gate{present: func() bool { return false }}
	g.throttle.limiter = rate.NewLimiter(throttledRate, 2*throttledRate)
	g.watches, g.endWatches = context.WithCancel(context.Background())
	return g
}

func (g *gate) open(present func() bool, member gated) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.present, g.member = present, member
}

func (g *gate) turnAway(d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if until := time.Now().Add(d); until.After(g.awayUntil) {
		g.awayUntil = until
	}
	g.endWatches()
	g.watches, g.endWatches = context.WithCancel(context.Background())
}

func (g *gate) occupy(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.busy += n
}

func (g *gate) hold() (release func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	held := make(chan struct{})
	g.held = held
	return func() { close(held) }
}

// admit counts a call in, after any hold. Counting under the lock means that
// whoever closes the gate and then finds the tally at zero has missed no call.
func (g *gate) admit(ctx context.Context, write bool) error {
	for {
		g.mu.Lock()
		held := g.held
		switch {
		case !g.present() || g.busy > 0 || time.Now().Before(g.awayUntil):
			g.mu.Unlock()
			return proxy.ErrElsewhere
		case !write || held == nil || watched.Closed(held):
			g.count(write, 1)
			g.mu.Unlock()
			return nil
		}
		g.mu.Unlock()
		select {
		case <-held:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (g *gate) count(write bool, n int64) {
	g.calls.Add(n)
	if write {
		g.writes.Add(n)
	}
}

func isWrite(method string) bool {
	switch method {
	case pb.KV_Put_FullMethodName, pb.KV_Txn_FullMethodName, pb.KV_DeleteRange_FullMethodName, pb.KV_Compact_FullMethodName,
		pb.Lease_LeaseGrant_FullMethodName, pb.Lease_LeaseRevoke_FullMethodName, pb.Maintenance_Alarm_FullMethodName:
		return true
	}
	return false
}

func (g *gate) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (resp any, err error) {
	defer contain(info.FullMethod, &err)
	if info.FullMethod == pb.Maintenance_Status_FullMethodName {
		return g.status(ctx, req, handle)
	}
	write := isWrite(info.FullMethod)
	if write { // before it is counted, so that no hand-over waits for it
		if err := g.throttle.wait(ctx, req); err != nil {
			return nil, err
		}
	}
	if err := g.admit(ctx, write); err != nil {
		return nil, err
	}
	defer g.count(write, -1)
	if writesEvent(req) && g.member.Storage().RefusesEvents() {
		return nil, errNoRoomForEvents
	}
	if write {
		if !canWait(req) {
			defer g.wrote.Store(true)
		}
		return g.write(ctx, req, info, handle)
	}
	return patiently(ctx, req, handle)
}

// patiently repeats a call after the errors that come with a change of leader, and mean that nothing was done.
// A leader that is handing over drops proposals, and a read fails if the leader changes while it waits.
func patiently(ctx context.Context, req any, handle grpc.UnaryHandler) (resp any, err error) {
	for range 100 {
		resp, err = handle(ctx, req)
		switch {
		case errors.Is(err, rpctypes.ErrGRPCLeaderChanged):
		case err != nil && strings.HasSuffix(err.Error(), raft.ErrProposalDropped.Error()) && watched.Pause(ctx, 20*time.Millisecond, nil):
		default:
			return resp, err
		}
	}
	return resp, err
}

// status lets probes through to a member that is leaving, whose vote still counts.
func (g *gate) status(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
	g.mu.Lock()
	present, busy, away := g.present(), g.busy > 0, time.Until(g.awayUntil)
	g.mu.Unlock()
	if !present {
		return nil, proxy.ErrElsewhere
	}
	header := metadata.Pairs(durableHeader, strconv.FormatUint(g.member.Durable(), 10))
	if g.witness != nil {
		header.Set(witnessHeader, string(g.witness()))
	}
	if g.member.Impaired() {
		header.Set(impairedHeader, "true")
	}
	if g.throttle.own.Load() {
		header.Set(overfullHeader, "true")
	}
	if away > 0 || busy {
		header.Set(drainingHeader, "true")
	}
	if away > forever/2 || g.stopping() {
		header.Set(leavingHeader, "true")
	}
	if err := grpc.SetHeader(ctx, header); err != nil {
		return nil, err
	}
	reply, err := handle(ctx, req)
	if status, ok := reply.(*pb.StatusResponse); ok && err == nil {
		g.fence.Note(status.Header)
	}
	return reply, err
}

func (g *gate) stream(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
	defer contain(info.FullMethod, &err)
	g.mu.Lock()
	watches := g.watches
	g.mu.Unlock()
	if err := g.admit(ss.Context(), false); err != nil {
		return err
	}
	defer g.count(false, -1)
	if !info.IsClientStream { // a list or a snapshot, which ends by itself
		return handle(srv, ss)
	}
	ctx, cancel := context.WithCancel(ss.Context())
	defer cancel()
	defer context.AfterFunc(watches, cancel)()
	err = handle(srv, &boundStream{ServerStream: ss, ctx: ctx})
	if watches.Err() != nil {
		return proxy.ErrElsewhere
	}
	return err
}

// contain turns a panic into an error, for the call that passes the gate just as the member stops.
func contain(method string, err *error) {
	if r := recover(); r == failedCommit {
		go panic(r) // past every other recover
		select {}
	} else if r != nil {
		logrus.Warnf("etcd failed a call to %s: %v", method, r)
		*err = rpctypes.ErrGRPCStopped
	}
}

type boundStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *boundStream) Context() context.Context { return s.ctx }

// tally counts calls under way.
type tally struct{ atomic.Int64 }

func (t *tally) await(ctx context.Context) error {
	for t.Load() > 0 {
		if !watched.Pause(ctx, time.Millisecond, nil) {
			return ctx.Err()
		}
	}
	return nil
}
