package backup

import (
	"slices"
	"time"
)

const (
	// compactAfter is the number of revisions since the newest snapshot that is worth another.
	compactAfter = 1_000_000
	// mergeLimit is the most that merged deltas hold together.
	mergeLimit = 64 << 20
	// smallDelta is a size at which merging again costs nothing to speak of.
	smallDelta = 256 << 10
)

// Expired returns the files that can go once a timeline has keep scheduled
// rounds, in an order in which they can be deleted. Every moment since the oldest
// of those rounds stays restorable. Zero keeps every round.
func (c Catalog) Expired(t Timeline, keep int) (names []string) {
	chain := c.Chain(t)
	names = slices.Clone(chain.orphans)
	oldest, full := chain.oldestKept(keep)
	spans, newestCompacted := chain.Spans(), ""
	for _, s := range chain.Snapshots {
		if s.Kind == Compacted {
			newestCompacted = s.Name
		}
	}
	for _, s := range chain.Snapshots {
		begins := slices.ContainsFunc(spans, func(span Span) bool { return span.From == s.Point })
		switch {
		case s.Kind == Scheduled && full && s.Round < oldest.Round,
			(s.Kind == Base || s.Kind == Compacted) && full && s.Revision <= oldest.Revision,
			s.Kind == Compacted && s.Name != newestCompacted && !begins:
			names = append(names, s.Name, s.marker())
		}
	}
	if !full {
		return names
	}
	for _, d := range chain.Deltas {
		if d.Last.Revision <= oldest.Revision {
			names = append(names, d.Name)
		}
	}
	for _, other := range c.Chains {
		// A timeline that is still being written, by a copy of this cluster, never ends before that round.
		if other.Timeline.Fingerprint == t.Fingerprint && other.Timeline.Epoch < t.Epoch && other.end().Time.Before(time.Unix(oldest.Round, 0)) {
			names = append(names, other.automatic()...)
		}
	}
	return names
}

// oldestKept returns the first snapshot of the oldest round that stays, if the chain has that many.
func (c Chain) oldestKept(keep int) (Snapshot, bool) {
	var rounds []int64
	for _, s := range c.Snapshots {
		if s.Kind == Scheduled {
			rounds = append(rounds, s.Round)
		}
	}
	slices.Sort(rounds)
	if rounds = slices.Compact(rounds); keep == 0 || len(rounds) < keep {
		return Snapshot{}, false
	}
	round := rounds[len(rounds)-keep]
	first := c.Snapshots[slices.IndexFunc(c.Snapshots, func(s Snapshot) bool { return s.Kind == Scheduled && s.Round >= round })]
	first.Round = round
	return first, true
}

// automatic lists all of the chain that no operator asked for.
func (c Chain) automatic() []string {
	names := slices.Clone(c.orphans)
	for _, d := range c.Deltas {
		names = append(names, d.Name)
	}
	for _, s := range c.Snapshots {
		if s.Kind != OnDemand {
			names = append(names, s.Name, s.marker())
		}
	}
	return names
}

// compactionDue reports whether a restore of the latest state has come to cost enough for a new snapshot.
func (c Chain) compactionDue() bool {
	newest := c.newest()
	plan := Plan{newest, c.follow(newest.Revision)}
	return newest.Name != "" && (plan.end().Revision-newest.Revision >= compactAfter || plan.Size()-newest.Size > newest.Size)
}

// merges groups the deltas that should become one file each. A large file joins
// only a group of about its own size, so no byte is rewritten more than a few times.
func (c Chain) merges() (groups [][]Delta) {
	for end := len(c.Deltas); end > 0; {
		start, size := end-1, c.Deltas[end-1].Size
		for ; start > 0; start-- {
			d, next := c.Deltas[start-1], c.Deltas[start]
			if d.Last.Revision+1 < next.First || size+d.Size > mergeLimit || d.Size > max(2*size, smallDelta) {
				break
			}
			size += d.Size
		}
		if end-start > 1 {
			groups = append(groups, c.Deltas[start:end])
		}
		end = start
	}
	return groups
}
