// Package compaction decides when etcd's history is compacted because it has grown.
//
// The API server compacts by the clock, and keeps five to ten minutes, in which one client can fill the quota.
// This package does no I/O and reads no clock.
package compaction

import (
	"math"
	"time"

	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// WatchLag is how old a revision an idle watch may resume from. etcd tells it of its progress within two periods of 5 s.
const WatchLag = 12 * time.Second

// A Mark is where the history stood at some time.
type Mark struct {
	Revision int64
	// Logged is the number of bytes written to the raft log.
	Logged uint64
	At     time.Time
}

// Growth follows the history in steps. The last whole step always stays.
type Growth struct {
	// Due is the revision up to which history should go.
	Due  int64
	last Mark
	// grewAt is when the last step was filled.
	grewAt time.Time
}

// Begin returns the Growth of a history that stands at a mark.
func Begin(now Mark) Growth { return Growth{last: now} }

// step is 48 MiB of the default quota, or more in a large database, and always a small part of the room that is left.
func step(s quorum.Storage) uint64 {
	return uint64(max(min(max(s.Quota*3/128, s.InUse/4), (s.Quota-s.InUse)/8), s.Quota/128))
}

// After returns the Growth at a later mark. While Events are refused it goes by the clock as
// well, because deleting objects logs next to nothing, and frees their room only with a compaction.
func (g Growth) After(now Mark, s quorum.Storage) Growth {
	switch {
	case now.Logged-g.last.Logged >= step(s):
		return Growth{Due: g.last.Revision, last: now, grewAt: now.At}
	case s.RefusesEvents() && now.At.Sub(g.last.At) >= WatchLag:
		return Growth{Due: g.last.Revision, last: now, grewAt: g.grewAt}
	}
	return g
}

// Churning reports whether the history has just grown by a step. Free pages are then about
// to be used again, and a watch that is sent to another member may find its revision gone.
func (g Growth) Churning(now time.Time) bool { return now.Sub(g.grewAt) < WatchLag }

// Saved returns the revision up to which the deltas of all stores reach. It leaves out
// a store that fails and has to go on from a new snapshot anyway.
func Saved(stores []health.Store, compacted int64) int64 {
	saved := int64(math.MaxInt64)
	for _, s := range stores {
		if s.Failure == "" || s.Revision+1 >= max(compacted, 2) {
			saved = min(saved, s.Revision)
		}
	}
	return saved
}

// Target returns how far to compact now. History from needed on stays, unless etcd would soon take no writes:
// it is all dropped then anyway.
func Target(due, needed int64, s quorum.Storage) int64 {
	if s.InUse >= s.Quota-s.Quota/8 {
		return due
	}
	return min(due, needed)
}
