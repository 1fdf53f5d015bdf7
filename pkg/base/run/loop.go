package run

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
)

var (
	// ErrDone ends a Loop whose work is complete.
	ErrDone = errors.New("done")
	// ErrConflict means that another writer was first. The next step sees what it wrote, so a Loop does not log it.
	ErrConflict = errors.New("another server changed the record first")
)

// A Loop takes a step, waits, and takes the next.
type Loop struct {
	// Name completes the warning about a step that has failed: "Cannot NAME: ERROR".
	Name string
	// Every is the longest wait between two steps. Retry, if set, takes its place after a failure.
	Every, Retry time.Duration
	// Wake, if set, returns a channel that ends the wait. It is called before the step, so that no change is missed.
	Wake func() <-chan struct{}
}

// Run takes steps until ctx ends or one returns ErrDone. It reports whether one did. A failure that repeats is logged once.
func (l Loop) Run(ctx context.Context, step func(context.Context) error) (done bool) {
	var trouble logging.Once
	for ctx.Err() == nil {
		var wake <-chan struct{}
		if l.Wake != nil {
			wake = l.Wake()
		}
		err := step(ctx)
		switch {
		case errors.Is(err, ErrDone):
			return true
		case err == nil:
			trouble.Reset()
		case ctx.Err() == nil && !errors.Is(err, ErrConflict) && !apierrors.IsConflict(err):
			trouble.Warnf("Cannot %s: %v", l.Name, err)
		}
		wait := watched.Beat(l.Every)
		if err != nil {
			wait = cmp.Or(l.Retry, l.Every)
		}
		watched.Pause(ctx, wait, wake)
	}
	return false
}
