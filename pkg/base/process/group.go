package process

import (
	"context"
	"errors"
	"sync"
)

// A Group is a set of goroutines that stop together.
type Group struct {
	// Context ends when the group is stopped.
	Context context.Context
	cancel  context.CancelCauseFunc
	fail    context.CancelCauseFunc
	wg      sync.WaitGroup
}

// partFailure is the error of a part that the process cannot do without.
type partFailure struct{ error }

func (f partFailure) Unwrap() error { return f.error }

// NewGroup returns a group that reports the failure of a part to fail.
func NewGroup(fail context.CancelCauseFunc) *Group {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Group{Context: ctx, cancel: cancel, fail: fail}
}

// Failure returns the error with which a part ended ctx, or nil if none did.
func Failure(ctx context.Context) error {
	if err := context.Cause(ctx); errors.As(err, new(partFailure)) {
		return err
	}
	return nil
}

// Run runs a part until the group is stopped.
func (g *Group) Run(part func(context.Context)) { g.wg.Go(func() { part(g.Context) }) }

// Try runs a part whose error stops the whole process.
func (g *Group) Try(part func(context.Context) error) {
	g.Run(func(ctx context.Context) {
		if err := part(ctx); err != nil && ctx.Err() == nil {
			g.fail(partFailure{err})
		}
	})
}

// Stop ends the parts and waits for them.
func (g *Group) Stop() {
	g.cancel(nil)
	g.wg.Wait()
}

var errKilled = errors.New("killed")

// Kill ends the parts and gives their children no time to finish. It does not wait.
func (g *Group) Kill() { g.cancel(errKilled) }
