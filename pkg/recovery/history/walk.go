package history

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/kube/objects"
)

// A Gap is a stretch of which a store does not hold the changes. From is zero before the oldest snapshot, and To after the end.
type Gap struct {
	From  backup.Point `json:"from,omitzero"`
	To    backup.Point `json:"to,omitzero"`
	Cause string       `json:"cause"`
}

func (g Gap) String() string {
	switch {
	case g.From.Revision == 0:
		return fmt.Sprintf("No history before %s: %s", g.To, g.Cause)
	case g.To.Revision == 0:
		return fmt.Sprintf("No history after %s: %s", g.From, g.Cause)
	}
	return fmt.Sprintf("No history between %s and %s: %s", g.From, g.To, g.Cause)
}

// A write gives an object a value, or with nil deletes it.
type write struct {
	objects.Ref
	value []byte
	// revision is the one that etcd holds with the value.
	revision int64
	// at is when, and before is the last point that is known to lack it. Both are zero for an object that was there at the start.
	at, before backup.Point
	// inGap is set if it was found by comparing the two ends of a gap. late is as in a backup.Change.
	inGap, late bool
}

// A picker picks keys. It is an objects.Matcher, or wraps one.
type picker interface {
	Matches(key []byte) bool
	Needs(key []byte) bool
	Learn(crd []byte)
}

// A walker turns snapshots and changes into writes.
type walker struct {
	picker
	scope backup.Scope
	write func(write) error
	// gap, if set, hears of each gap before the writes that were found in it. The first is the one before the start.
	gap func(Gap) error

	at       backup.Point
	timeline backup.Timeline
	// revisions holds when each object was last written.
	revisions map[string]int64
}

func (s *Source) walk(ctx context.Context, since, until config.Target, w *walker) (end backup.Point, err error) {
	w.revisions = map[string]int64{}
	scanned, err := s.history.Scan(ctx, since, until, w)
	if err == nil {
		s.report(scanned.Skipped, scanned.Suspects)
	}
	return scanned.End, err
}

// Wants implements backup.Visitor.
func (w *walker) Wants(key []byte) bool { return w.Matches(key) || w.Needs(key) }

// Scope implements backup.Visitor.
func (w *walker) Scope() backup.Scope { return w.scope }

// Snapshot implements backup.Visitor.
func (w *walker) Snapshot(s backup.Snapshot, db backup.Contents) error {
	gap := Gap{From: w.at, To: s.Point, Cause: "this store lacks those changes"}
	found := write{at: s.Point, before: w.at, inGap: true}
	if w.at.Revision == 0 {
		gap.Cause, found = "that is the oldest snapshot", write{}
	} else if s.Timeline != w.timeline {
		gap.Cause = "the cluster was reset or restored"
	}
	if w.at, w.timeline = s.Point, s.Timeline; w.gap != nil {
		if err := w.gap(gap); err != nil {
			return err
		}
	}
	if w.Needs([]byte(objects.Prefix(objects.CRDs))) { // a CRD may have been written after its objects
		if err := db.Each(func(kv *mvccpb.KeyValue) error { w.learn(kv); return nil }); err != nil {
			return err
		}
	}
	gone := maps.Clone(w.revisions)
	err := db.Each(func(kv *mvccpb.KeyValue) error {
		if delete(gone, string(kv.Key)); !w.Matches(kv.Key) || w.revisions[string(kv.Key)] == kv.ModRevision {
			return nil
		}
		return w.pass(found, kv)
	})
	for _, key := range slices.Sorted(maps.Keys(gone)) {
		if err == nil {
			err = w.pass(found, &mvccpb.KeyValue{Key: []byte(key)})
		}
	}
	return err
}

// Change implements backup.Visitor.
func (w *walker) Change(c backup.Change) error {
	found := write{at: c.Point, before: w.at, late: c.Late}
	w.at = c.Point
	for _, e := range c.Events {
		if w.learn(e.Kv); !w.Matches(e.Kv.Key) {
			continue
		}
		if err := w.pass(found, e.Kv); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) learn(kv *mvccpb.KeyValue) {
	if kv.Value != nil && w.Needs(kv.Key) {
		w.Learn(kv.Value)
	}
}

func (w *walker) pass(found write, kv *mvccpb.KeyValue) error {
	key := string(kv.Key)
	found.Ref, _ = objects.ParseKey(key)
	if found.value, found.revision = kv.Value, kv.ModRevision; kv.Value == nil {
		delete(w.revisions, key)
	} else {
		w.revisions[key] = kv.ModRevision
	}
	return w.write(found)
}
