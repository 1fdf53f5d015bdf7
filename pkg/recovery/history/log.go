package history

import (
	"context"
	"maps"
	"slices"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/kube/objects"
)

// A LogRequest says which changes to list.
type LogRequest struct {
	objects.Query
	// Since is zero for all that the store has.
	Since config.Target
	// Deleted lists only deletions. All adds the changes that touch only an object's status.
	Deleted, All bool
}

// Log passes on each change and each gap, oldest first.
func (s *Source) Log(ctx context.Context, q LogRequest, entry func(Entry) error, gap func(Gap) error) error {
	matcher := objects.NewMatcher(q.Query)
	known := map[objects.Ref]*version{}
	// unfinished holds the deletions that have begun and wait for a finalizer.
	unfinished := map[objects.Ref]Entry{}
	end, err := s.walk(ctx, q.Since, config.Target{}, &walker{
		picker: matcher,
		scope:  scopeOf(q.Query, matcher),
		gap: func(g Gap) error {
			if !isAfter(g.To, q.Since) {
				return nil
			}
			return gap(g)
		},
		write: func(w write) error {
			old, now := known[w.Ref], &version{value: w.value}
			if known[w.Ref] = now; w.value == nil {
				delete(known, w.Ref)
				delete(unfinished, w.Ref)
			}
			if w.at.Revision == 0 || !isAfter(w.at, q.Since) {
				return nil
			}
			for _, e := range describe(s.Decoder, w, old, now) {
				if e.Note == noteBegan {
					unfinished[w.Ref] = e
				} else if !now.terminating { // a restore has undone it
					delete(unfinished, w.Ref)
				}
				if (q.Deleted && e.Verb != Deleted) || (!q.All && e.Note == noteStatus) {
					continue
				}
				if err := entry(e); err != nil {
					return err
				}
			}
			return nil
		},
	})
	if err != nil {
		return err
	}
	if _, err := matcher.Kinds(); err != nil {
		return err
	}
	for _, e := range slices.SortedFunc(maps.Values(unfinished), func(a, b Entry) int { return int(a.Revision - b.Revision) }) {
		if e.Verb, e.Note = Deleted, noteUnfinished; q.Deleted && err == nil {
			err = entry(e)
		}
	}
	if err == nil && (!s.current() || end.Revision < s.live) {
		err = gap(s.tail(end))
	}
	return err
}

// isAfter reports whether a point lies after a target. Every point lies after the zero target.
func isAfter(p backup.Point, target config.Target) bool {
	if target.Revision != 0 {
		return p.Revision > target.Revision
	}
	return p.Time.After(target.Time)
}
