package backup

import "slices"

// A cut is files that can be given up together, in an order in which they can be deleted.
type cut struct {
	names []string
	size  int64
}

// cuts returns what a store can give up for lack of room, oldest first. Each is a span up to the next
// snapshot, so all that follows stays restorable. tail is the deltas after the last of those snapshots.
// That snapshot is in neither, nor is an on-demand one, nor any file of another cluster.
func (c Catalog) cuts(t Timeline) (cuts []cut, tail cut) {
	own := c.Chain(t)
	var start Snapshot
	var deltas []Delta
	for _, chain := range c.Chains {
		// One that ends after this one begins is still being written, by a copy of this cluster.
		earlier := chain.Timeline.Fingerprint == t.Fingerprint && chain.Timeline.Epoch < t.Epoch &&
			(len(own.Snapshots) == 0 || !chain.end().Time.After(own.Snapshots[0].Time))
		if !earlier && chain.Timeline != t {
			continue
		}
		ahead := slices.Clone(chain.Deltas)
		for _, next := range chain.Snapshots {
			if next.Kind == OnDemand {
				continue
			}
			ahead = slices.DeleteFunc(ahead, func(d Delta) bool {
				if d.Last.Revision <= next.Revision {
					deltas = append(deltas, d)
				}
				return d.Last.Revision <= next.Revision
			})
			if span := newCut(start, deltas); len(span.names) > 0 {
				cuts = append(cuts, span)
			}
			start, deltas = next, nil
		}
		deltas = append(deltas, ahead...)
	}
	slices.Reverse(deltas) // so that a crash leaves a chain without holes
	return cuts, newCut(Snapshot{}, deltas)
}

func newCut(start Snapshot, deltas []Delta) (c cut) {
	if start.Name != "" {
		c = cut{[]string{start.Name, start.marker()}, start.Size}
	}
	for _, d := range deltas {
		c.names, c.size = append(c.names, d.Name), c.size+d.Size
	}
	return c
}

// cover joins the first cuts that free so many bytes, or all of them if they free less.
func cover(cuts []cut, size int64) (all cut) {
	for _, c := range cuts {
		if all.size >= size {
			break
		}
		all.names, all.size = append(all.names, c.names...), all.size+c.size
	}
	return all
}

// coverAll is cover, but returns nothing if the cuts free too little.
func coverAll(cuts []cut, size int64) cut {
	if all := cover(cuts, size); all.size >= size {
		return all
	}
	return cut{}
}

// coverAhead picks what goes ahead of the next snapshot, which lacks needed bytes, and would like wanted. renew says that
// the newest span has to go too, which takes another snapshot. Nothing goes if not even that makes the room that is needed.
func coverAhead(cuts []cut, tail cut, needed, wanted, database int64) (oldest cut, renew bool) {
	oldest = cover(cuts, wanted)
	renew = oldest.size < wanted && tail.size > database && oldest.size+tail.size >= needed
	switch {
	case renew || oldest.size >= wanted:
		return oldest, renew
	default:
		return coverAll(cuts, needed), false
	}
}

// coverSnapshot is cover for the room that a new snapshot lacks. The tail goes as well if
// nothing else makes that room, as the backups would else stop for good. If that is still
// too little, nothing goes.
func coverSnapshot(cuts []cut, tail cut, size int64) cut {
	return coverAll(append(slices.Clone(cuts), tail), size)
}
