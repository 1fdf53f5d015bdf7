package compaction

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	mebibyte = 1 << 20
	quota    = 2048 * mebibyte
)

// Each revision of the model replaces one mebibyte.
func TestUpdatesNeverFillTheQuotaAndOnlyTheLastEighthCostsTheBackupsHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		live := rapid.Int64Range(0, 1800).Draw(t, "live")
		keepsUp := rapid.Bool().Draw(t, "the backups keep up")
		now := Mark{At: time.Unix(1, 0)}
		growth := Begin(now)
		var compacted, saved int64
		for range 500 {
			now.Revision += rapid.Int64Range(0, 16).Draw(t, "written")
			now.Logged, now.At = uint64(now.Revision*mebibyte), now.At.Add(200*time.Millisecond)
			if keepsUp {
				saved = now.Revision - 8
			}
			inUse := (live + now.Revision - compacted) * mebibyte
			require.Less(t, inUse, int64(quota))
			if keepsUp && live < 64 {
				require.LessOrEqual(t, now.Revision-compacted, int64(2*(56+16)+16))
			}
			s := quorum.Storage{Size: inUse, InUse: inUse, Quota: quota}
			growth = growth.After(now, s)
			if target := Target(growth.Due, saved, s); target > compacted {
				require.True(t, target <= saved || inUse >= quota/8*7, "a gap at %d bytes", inUse)
				require.True(t, now.Revision-target >= 16 || s.RefusesEvents(), "too little history is left")
				compacted = target
			}
		}
	})
}

func TestAQuietHistoryIsLeftToTheAPIServerUnlessEventsAreRefused(t *testing.T) {
	start := time.Unix(1, 0)
	for inUse, want := range map[int64]int64{quota / 2: 0, quota / 4 * 3: 20} {
		g, s := Begin(Mark{Revision: 10, At: start}), quorum.Storage{Size: inUse, InUse: inUse, Quota: quota}
		g = g.After(Mark{Revision: 20, Logged: 100, At: start.Add(time.Minute)}, s)
		g = g.After(Mark{Revision: 30, Logged: 200, At: start.Add(2 * time.Minute)}, s)
		require.Equal(t, want, g.Due)
		require.False(t, g.Churning(start.Add(2*time.Minute)))
	}
}

func TestWhichStoresHoldACompactionBack(t *testing.T) {
	for name, c := range map[string]struct {
		store           health.Store
		compacted, want int64
	}{
		"one that works":            {health.Store{Revision: 70}, 50, 70},
		"one that is starting":      {health.Store{}, 50, 0},
		"one that has just failed":  {health.Store{Revision: 49, Failure: "down"}, 50, 49},
		"not one with a gap":        {health.Store{Revision: 48, Failure: "down"}, 50, math.MaxInt64},
		"not one that never worked": {health.Store{Failure: "denied"}, -1, math.MaxInt64},
	} {
		require.Equal(t, c.want, Saved([]health.Store{c.store}, c.compacted), name)
	}
}
