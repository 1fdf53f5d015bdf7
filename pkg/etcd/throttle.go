package etcd

import (
	"context"
	"sync/atomic"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// While some member's log is overfull, writes of at least largeWrite bytes share throttledRate bytes a second.
const (
	largeWrite    = 16 << 10
	throttledRate = 1 << 20
)

var errThrottled = status.Error(codes.ResourceExhausted, "large writes are slowed while an etcd member catches up; try again in a minute")

// throttle slows large writes while a member cannot get their entries out of its memory.
type throttle struct {
	// own is set while that is this member, and others while it is another.
	own, others atomic.Bool
	limiter     *rate.Limiter
}

func (t *throttle) wait(ctx context.Context, request any) error {
	message, ok := request.(proto.Message)
	if !ok || (!t.own.Load() && !t.others.Load()) {
		return nil
	}
	if size := proto.Size(message); size >= largeWrite && t.limiter.WaitN(ctx, min(size, t.limiter.Burst())) != nil {
		return errThrottled
	}
	return nil
}

// NoteLogs takes what the latest probes say of the other members' logs.
func (m *Member) NoteLogs(probes Probes) {
	var overfull bool
	for id, answer := range probes {
		overfull = overfull || (answer.Overfull && id != m.ID())
	}
	m.gate.throttle.others.Store(overfull)
}
