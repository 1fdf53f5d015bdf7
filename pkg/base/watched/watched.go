// Package watched lets goroutines wait for a change instead of polling for it.
package watched

import (
	"context"
	"sync"
	"time"
)

// Value holds a value that others can wait on. The zero Value is ready to use.
type Value[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{}
}

// Get returns the value, which callers must not modify.
func (v *Value[T]) Get() T {
	value, _ := v.Watch()
	return value
}

// Watch returns the value, and a channel that closes at the next Set.
func (v *Value[T]) Watch() (T, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	return v.value, v.changed
}

// Changed returns a channel that closes at the next Set.
func (v *Value[T]) Changed() <-chan struct{} {
	_, changed := v.Watch()
	return changed
}

// Set replaces the value and wakes all who wait.
func (v *Value[T]) Set(value T) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.value = value
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}

// Await returns the first value that is ok, or ctx's error.
func (v *Value[T]) Await(ctx context.Context, ok func(T) bool) (T, error) {
	for {
		value, changed := v.Watch()
		if ok(value) {
			return value, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
}

// A Trigger wakes one loop. Calls that come while the loop is busy count as one.
type Trigger chan struct{}

// NewTrigger returns a Trigger.
func NewTrigger() Trigger { return make(Trigger, 1) }

// Fire never blocks.
func (b Trigger) Fire() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Fired returns the channel on which the loop waits.
func (b Trigger) Fired() <-chan struct{} { return b }

// Pause waits for d, or less if wake (which may be nil) is ready. It reports
// whether ctx is still live.
func Pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Beat returns how long a loop with a period waits: at most that long, and until a moment at which the process's other
// loops wake too. Waking costs an idle process more than the work does.
func Beat(period time.Duration) time.Duration {
	return period - time.Duration(time.Now().UnixNano())%max(1, min(period, time.Second))
}

// Closed reports whether a channel that only ever closes has done so.
func Closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
