package backup

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"pgregory.net/rapid"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
)

// transact writes one revision: perhaps a range delete, and puts of other keys.
func transact(t *rapid.T, db database) {
	key := func(i int) []byte { return fmt.Appendf(nil, "key/%02d", i) }
	txn := db.Write(traceutil.TODO())
	defer txn.End()
	from, to := rapid.IntRange(0, 20).Draw(t, "from"), 0
	if rapid.IntRange(0, 3).Draw(t, "deletes") == 0 {
		to = from + rapid.IntRange(1, 10).Draw(t, "range")
		txn.DeleteRange(key(from), key(to))
	}
	for _, i := range rapid.SliceOfNDistinct(rapid.IntRange(0, 20), 0, 4, rapid.ID).Draw(t, "puts") {
		value := rapid.SliceOfN(rapid.Byte(), 0, 16).Draw(t, "value")
		if rapid.IntRange(0, 30).Draw(t, "large") == 30 {
			value = bytes.Repeat(value, 90_000)
		}
		if i < from || i >= to {
			txn.Put(key(i), value, lease.LeaseID(rapid.IntRange(0, 3).Draw(t, "lease")))
		}
	}
}

// A failure prints the -rapid.seed that repeats it.
func TestRestoreOfAnyRevisionEqualsTheSource(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, func(b *config.Backup) { b.Compress = rapid.Bool().Draw(t, "zip") })
		r.snapshot(Base, 0)
		saved := r.db.Rev()
		for range rapid.IntRange(1, 4).Draw(t, "files") {
			for range rapid.IntRange(1, 8).Draw(t, "transactions") {
				transact(t, r.db)
			}
			switch rapid.IntRange(0, 4).Draw(t, "then") {
			case 0: // in the middle of the next delta
				r.snapshot(OnDemand, 0)
				transact(t, r.db)
			case 1:
				_, err := r.Compact(t.Context(), true, nil)
				require.NoError(t, err)
			}
			// A new leader may begin before the last one's end.
			saved = r.delta(rapid.Int64Range(max(1, saved-3), saved).Draw(t, "after"))
		}
		for _, revision := range []int64{saved, rapid.Int64Range(1, saved).Draw(t, "revision")} {
			restored := r.requireRestores(revision)
			granted := map[int64]bool{0: true}
			tx := restored.backend.ReadTx()
			tx.RLock()
			for _, l := range schema.MustUnsafeGetAllLeases(tx) {
				granted[l.ID] = l.TTL == 3600
			}
			tx.RUnlock()
			for key, f := range restored.at(t, 0) {
				require.True(t, granted[f.Lease], "%s would never expire", key)
			}
		}
	})
}

// listing is that of a store, built up by a model of its writers.
type listing struct {
	files    []store.File
	revision int64
	rounds   []int64
	names    int
}

func (h *listing) snapshot(kind Kind, node string) {
	h.names++
	s := Snapshot{File: store.File{Name: fmt.Sprintf("s-%s-%d", node, 1e9+h.names)}, Timeline: testTimeline, Kind: kind}
	if s.Point = (Point{h.revision, time.Unix(h.revision, 0)}); kind == Scheduled {
		s.Round = int64(len(h.rounds))
	}
	h.files = append(h.files, s.File, store.File{Name: s.marker()})
}

func (h *listing) restorable() (revisions []int64) {
	chain := NewCatalog(h.files).Chain(testTimeline)
	for revision := int64(1); revision <= h.revision; revision++ {
		if _, err := chain.Plan(config.Target{Revision: revision}); err == nil {
			revisions = append(revisions, revision)
		}
	}
	return revisions
}

func TestRetentionKeepsEveryMomentSinceTheOldestKeptRound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keep, h := rapid.IntRange(1, 3).Draw(t, "keep"), &listing{revision: 1}
		h.snapshot(Base, "a")
		t.Repeat(map[string]func(*rapid.T){
			"delta":  func(t *rapid.T) { h.delta(rapid.Int64Range(1, 3).Draw(t, "revisions")) },
			"outage": func(*rapid.T) { h.revision += 2; h.snapshot(Base, "a") },
			"extra":  func(t *rapid.T) { h.snapshot(rapid.SampledFrom([]Kind{OnDemand, Compacted}).Draw(t, "kind"), "a") },
			"round": func(t *rapid.T) {
				h.rounds = append(h.rounds, h.revision)
				for _, node := range []string{"a", "b", "c"}[:rapid.IntRange(1, 3).Draw(t, "servers")] {
					h.snapshot(Scheduled, node)
				}
			},
			"": func(t *rapid.T) {
				var oldest int64
				if len(h.rounds) >= keep {
					oldest = h.rounds[len(h.rounds)-keep]
				}
				want := slices.DeleteFunc(h.restorable(), func(revision int64) bool { return revision < oldest })
				expired := NewCatalog(h.files).Expired(testTimeline, keep)
				h.files = slices.DeleteFunc(h.files, func(f store.File) bool { return slices.Contains(expired, f.Name) })
				require.Subset(t, h.restorable(), want)
				chain, rounds, compacted := NewCatalog(h.files).Chain(testTimeline), map[int64]bool{}, 0
				for _, s := range chain.Snapshots {
					if s.Kind == Scheduled {
						rounds[s.Round] = true
					} else if s.Kind == Compacted && !slices.ContainsFunc(chain.Spans(), func(span Span) bool { return span.From == s.Point }) {
						compacted++
					}
				}
				require.Len(t, rounds, min(keep, len(h.rounds)))
				require.LessOrEqual(t, compacted, 1)
				require.False(t, slices.ContainsFunc(chain.Deltas, func(d Delta) bool { return d.Last.Revision <= oldest }))
			},
		})
	})
}
