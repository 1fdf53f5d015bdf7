package quorum

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStallWatch(t *testing.T) {
	var comparing bool
	// stalledAfter returns the second at which a learner that reports like this is marked, or zero.
	stalledAfter := func(report func(w *stallWatch, second uint64, now time.Time)) uint64 {
		var w stallWatch
		start := time.Now()
		for second := range uint64(3600) {
			now := start.Add(time.Duration(second) * time.Second)
			report(&w, second, now)
			members := Members{{ID: 1}, {ID: 2, Learner: true}}
			if w.mark(members, comparing, now); members[1].Stalled {
				return second
			}
			require.False(t, members[0].Stalled)
		}
		return 0
	}
	require.EqualValues(t, 11, stalledAfter(func(*stallWatch, uint64, time.Time) {}), "silent")
	require.EqualValues(t, 46, stalledAfter(func(w *stallWatch, _ uint64, now time.Time) { w.hear(2, Progress{}, 9, now) }), "stuck")
	require.EqualValues(t, 11, stalledAfter(func(w *stallWatch, s uint64, now time.Time) { w.hear(3, Progress{Bytes: s}, 9, now) }), "another learner reports")
	require.Zero(t, stalledAfter(func(w *stallWatch, s uint64, now time.Time) { w.hear(2, Progress{Bytes: s / 30}, 9, now) }), "slow, for an hour")
	require.EqualValues(t, 46, stalledAfter(func(w *stallWatch, s uint64, now time.Time) { w.hear(2, Progress{Applied: s}, s, now) }), "caught up, never ready")
	require.EqualValues(t, 47, stalledAfter(func(w *stallWatch, s uint64, now time.Time) { w.hear(2, Progress{Applied: s % 2}, 9, now) }), "starts again and again")
	require.Zero(t, stalledAfter(func(w *stallWatch, s uint64, now time.Time) { w.hear(2, Progress{Bytes: s % 100}, 9, now) }), "is sent the database again")
	require.EqualValues(t, 246, stalledAfter(func(w *stallWatch, s uint64, now time.Time) {
		comparing = s > 0 && s <= 200
		w.hear(2, Progress{Applied: s}, s, now)
	}), "has its whole time after a long comparison")
	comparing = true
	require.EqualValues(t, 11, stalledAfter(func(*stallWatch, uint64, time.Time) {}), "silent during one")
}
