package run

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/watched"
)

type member struct{ leads watched.Value[bool] }

func (m *member) Leads() bool { return m.leads.Get() }

// LeaderChanged announces nothing, like etcd when a leader steps down and none follows.
func (m *member) LeaderChanged() <-chan struct{} { return nil }

func TestWhileLeadingRunsOnlyOnALeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var local watched.Value[*member]
		var running, starts atomic.Int32
		go WhileLeading(t.Context(), &local, func(ctx context.Context, _ *member) {
			starts.Add(1)
			running.Add(1)
			defer running.Add(-1)
			<-ctx.Done()
		})
		after := func(change func(), wantRunning, wantStarts int32) {
			t.Helper()
			change()
			time.Sleep(time.Second) // on the test's own clock
			require.Equal(t, []int32{wantRunning, wantStarts}, []int32{running.Load(), starts.Load()})
		}
		m := &member{}
		after(func() { local.Set(m) }, 0, 0)
		after(func() { m.leads.Set(true) }, 1, 1)
		after(func() { m.leads.Set(false) }, 0, 1)
		after(func() { m.leads.Set(true) }, 1, 2)
		after(func() { local.Set(nil) }, 0, 2)
	})
}

func TestFollowReturnsOnlyTheErrorOfAPartThatWasNotCancelled(t *testing.T) {
	var value watched.Value[int]
	failed := errors.New("failed")
	err := Follow(t.Context(), value.Watch, func(ctx context.Context, n int) error {
		if n == 1 {
			return failed
		}
		value.Set(1)
		<-ctx.Done()
		return ctx.Err()
	})
	require.Equal(t, failed, err)
}
