package server

import (
	"context"
	"sync"
)

// A tier is a set of goroutines that stop together.
type tier struct {
	ctx    context.Context
	cancel context.CancelFunc
	fail   context.CancelCauseFunc
	wg     sync.WaitGroup
}

// partFailure is the error of a part that the server cannot do without.
type partFailure struct{ error }

func (f partFailure) Unwrap() error { return f.error }

// newTier returns a tier that reports the failure of a part to fail.
func newTier(fail context.CancelCauseFunc) *tier {
	ctx, cancel := context.WithCancel(context.Background())
	return &tier{ctx: ctx, cancel: cancel, fail: fail}
}

func (t *tier) run(part func(context.Context)) { t.wg.Go(func() { part(t.ctx) }) }

// try runs a part whose error stops the server.
func (t *tier) try(part func(context.Context) error) {
	t.run(func(ctx context.Context) {
		if err := part(ctx); err != nil && ctx.Err() == nil {
			t.fail(partFailure{err})
		}
	})
}

func (t *tier) stop() {
	t.cancel()
	t.wg.Wait()
}
