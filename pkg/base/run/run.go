// Package run keeps a part of a server going: in a loop, or for as long as a condition holds.
package run

import (
	"context"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
)

// recheckInterval catches the changes that nothing announces, such as a leader that has lost its followers.
const recheckInterval = 200 * time.Millisecond

// A Source returns a value, and a channel that is ready when the value may have changed. The channel may be nil.
type Source[T comparable] func() (T, <-chan struct{})

// Follow runs part with the present value. Whenever that changes, it cancels part, waits for it, and runs
// it again with the new one. It returns when ctx ends, or with the error of a part that was not cancelled.
func Follow[T comparable](ctx context.Context, source Source[T], part func(context.Context, T) error) error {
	for ctx.Err() == nil {
		value, changed := source()
		term, end := context.WithCancel(ctx)
		go func() {
			defer end()
			for now := value; now == value && watched.Pause(term, watched.Beat(recheckInterval), changed); {
				now, changed = source()
			}
		}()
		if err := part(term, value); err != nil && term.Err() == nil {
			end()
			return err
		}
		<-term.Done()
	}
	return nil
}

// While is Follow for a part that runs only while the value is not zero.
func While[T comparable](ctx context.Context, source Source[T], part func(context.Context, T)) {
	_ = Follow(ctx, source, func(ctx context.Context, value T) error { // returns no error, as the part has none
		if value != *new(T) {
			part(ctx, value)
		}
		return nil
	})
}

// A Member is a server's etcd member. The zero value is none.
type Member interface {
	comparable
	Leads() bool
	LeaderChanged() <-chan struct{}
}

// WhileLeading runs part whenever the local member leads etcd, and cancels it when leadership goes.
func WhileLeading[M Member](ctx context.Context, local *watched.Value[M], part func(context.Context, M)) {
	While(ctx, func() (leader M, changed <-chan struct{}) {
		m, changed := local.Watch()
		if m == leader {
			return leader, changed
		}
		if changed = m.LeaderChanged(); m.Leads() {
			leader = m
		}
		return leader, changed
	}, part)
}

// After returns a part that starts once a value is ok.
func After[T any](value *watched.Value[T], ok func(T) bool, part func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		if _, err := value.Await(ctx, ok); err == nil {
			part(ctx)
		}
	}
}
