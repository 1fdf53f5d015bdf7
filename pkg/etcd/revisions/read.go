package revisions

import (
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/base/watched"
)

// A piece ends with the revision that reaches either limit.
const (
	pieceRevisions = 500
	pieceBytes     = 256 << 10
)

// Lacks reports whether it is certain that no change between two revisions, both included, matches.
func (s Store) Lacks(from, to int64, match func(*mvccpb.Event) bool) bool {
	for from <= to {
		events, _ := s.read(from)
		if len(events) == 0 || slices.ContainsFunc(events, func(e *mvccpb.Event) bool { return e.Kv.ModRevision <= to && match(e) }) {
			return false
		}
		from = events[len(events)-1].Kv.ModRevision + 1
	}
	return true
}

// read returns the next piece of the history, which is empty if that has been
// compacted away. Nothing is known if the database is being closed or replaced.
func (s Store) read(from int64) (events []*mvccpb.Event, known bool) {
	db := s.Backend()
	end := min(s.KV.Rev()+1, from+pieceRevisions)
	// It holds no lock, and keeps the database open if it was so when the transaction began.
	tx := db.ConcurrentReadTx()
	tx.RLock()
	defer tx.RUnlock()
	// Asked after the transaction began, so it covers whatever compaction has taken out of it.
	compacted := s.KV.FirstRev()
	if watched.Closed(s.Stopping) || s.Backend() != db {
		return nil, false
	} else if from < compacted {
		return nil, true
	}
	// With a limit, UnsafeRange would return the newest entries and not the oldest. It copies no values.
	keys, values := tx.UnsafeRange(schema.Key, revisionKey(from), revisionKey(end), 0)
	var size int
	var last mvcc.Revision
	for i, key := range keys {
		revision := mvcc.BytesToRev(key)
		// From a commit until the next write, what was in etcd's buffer follows a second time.
		if !revision.GreaterThan(last) {
			continue
		} else if revision.Main != last.Main && size >= pieceBytes {
			break
		}
		last = revision
		event := &mvccpb.Event{Kv: &mvccpb.KeyValue{}}
		if err := proto.Unmarshal(values[i], event.Kv); err != nil {
			return nil, true // lost as well, and the backups go on from a snapshot
		}
		if mvcc.IsTombstone(key) {
			event.Type, event.Kv.ModRevision = mvccpb.Event_DELETE, revision.Main
		}
		if len(event.Kv.Key) > 0 { // a restore leaves one without, to raise the revision
			events, size = append(events, event), size+len(values[i])
		}
	}
	return events, true
}

func revisionKey(revision int64) []byte {
	return mvcc.RevToBytes(mvcc.Revision{Main: revision}, mvcc.NewRevBytes())
}
