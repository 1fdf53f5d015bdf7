package raftlog

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var etcdDefaults = Limits{Snapshot: 10000, CatchUp: 5000}

func TestOrdinaryEntriesKeepEtcdsLimits(t *testing.T) {
	var w Window
	for index := uint64(0); index < 200000; index += 100 {
		w.Note(index, index*1500)
		require.Equal(t, etcdDefaults, w.Limits(etcdDefaults, index))
	}
	require.LessOrEqual(t, len(w.samples), CatchUpBytes/resolution+2)
}

func TestWhatAnEarlierRunLoggedLeadsToASnapshotAndStaysForFollowers(t *testing.T) {
	w := Window{Unread: 900}
	w.Note(1000, 0)
	require.Equal(t, Limits{Snapshot: 100, CatchUp: 5000}, w.Limits(etcdDefaults, 1000))
}

// The model is etcd's: it takes a snapshot once more than Snapshot entries follow the last, and keeps CatchUp before it.
func TestTheLogStaysWithinItsBytesAndNoShorter(t *testing.T) {
	const tick = 4 << 20
	rapid.Check(t, func(t *rapid.T) {
		var w Window
		written, limits := []uint64{0}, etcdDefaults
		var snapshot, first, applied uint64
		w.Note(0, 0)
		for range rapid.IntRange(1, 200).Draw(t, "ticks") {
			size := rapid.SampledFrom([]uint64{100, 4 << 10, 500 << 10, 1500 << 10}).Draw(t, "size")
			for range rapid.Uint64Range(0, min(tick/size, 1000)).Draw(t, "entries") {
				written, applied = append(written, written[applied]+size), applied+1
				if applied-snapshot > limits.Snapshot {
					snapshot, first = applied, max(first, applied-min(applied, limits.CatchUp))
				}
			}
			w.Note(applied, written[applied])
			limits = w.Limits(etcdDefaults, applied)
			require.LessOrEqual(t, written[applied]-written[snapshot], uint64(SnapshotBytes+3*tick), "what a start reads")
			require.LessOrEqual(t, written[applied]-written[first], uint64(CatchUpBytes+SnapshotBytes+6*tick), "what memory holds")
			if limits.CatchUp != etcdDefaults.CatchUp {
				require.LessOrEqual(t, limits.CatchUp, applied)
				require.GreaterOrEqual(t, written[applied]-written[applied-limits.CatchUp], uint64(CatchUpBytes), "what a follower can count on")
			}
		}
	})
}

func TestOnlyMuchWrittenDuringAHoldSlowsWrites(t *testing.T) {
	const much = SnapshotBytes + 1
	var h Hold
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	require.False(t, h.Overfull(0, 0, 5*much, at(1)), "nothing was sent")
	require.False(t, h.Overfull(1, 0, 6*much, at(2)), "what came before does not count")
	require.True(t, h.Overfull(1, 0, 7*much, at(3)))
	require.True(t, h.Overfull(0, 1, 7*much, at(20)))
	require.True(t, h.Overfull(0, 1, 7*much, at(50)))
	require.False(t, h.Overfull(0, 1, 8*much, at(51)))
}
