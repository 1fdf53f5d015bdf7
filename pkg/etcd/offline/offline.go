// Package offline changes an etcd database that no member has open.
//
// It writes each event as etcd stored it, under its own revision, so nothing is
// recomputed and no lease can run out meanwhile. Only the latest version of each
// key is kept: the result is compacted, as a restore would leave it anyway.
package offline

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// batchBytes bounds the memory of one transaction.
	batchBytes = 16 << 20
	// Events carry no TTL, so a lease that the database has not heard of gets
	// that of Kubernetes's Events, or of an API server's entry in the Endpoints.
	defaultTTL  = time.Hour
	endpointTTL = 15 * time.Second
)

// EndpointsPrefix holds the address of each running Kubernetes API server.
const EndpointsPrefix = "/registry/masterleases/"

// keyHash stands for a key in the index, in fixed space however long that is.
type keyHash [16]byte

func hash(key []byte) keyHash {
	sum := sha256.Sum256(key)
	return keyHash(sum[:len(keyHash{})])
}

type entry struct {
	at mvcc.Revision
	kv *mvccpb.KeyValue
}

// DB is a database that is being changed. It is a scratch copy: nothing is synced until WriteTo.
type DB struct {
	bolt     *bolt.DB
	revision int64
	// stored finds the latest version of each key in the file, and pending holds the newer ones.
	stored  map[keyHash]mvcc.Revision
	pending map[keyHash]entry
	bytes   int
	// obsolete lists what the next flush deletes.
	obsolete []mvcc.Revision
	// tombstones are those of the last revision, by which etcd knows it.
	tombstones []entry
}

func revisionKey(r mvcc.Revision) []byte { return mvcc.RevToBytes(r, mvcc.NewRevBytes()) }

func open(path string, readOnly bool) (*bolt.DB, error) {
	return bolt.Open(path, 0o600, &bolt.Options{
		ReadOnly: readOnly, Timeout: 5 * time.Second, NoSync: true, NoGrowSync: true, NoFreelistSync: true, FreelistType: bolt.FreelistMapType,
	})
}

func revisionOf(tx *bolt.Tx) (int64, error) {
	keys, meta := tx.Bucket(schema.Key.Name()), tx.Bucket(schema.Meta.Name())
	if keys == nil || meta == nil {
		return 0, errors.New("it is no etcd database")
	}
	revision := int64(1)
	last, _ := keys.Cursor().Last()
	for _, mark := range [][]byte{last, meta.Get(schema.ScheduledCompactKeyName), meta.Get(schema.FinishedCompactKeyName)} {
		if len(mark) >= len(mvcc.NewRevBytes()) {
			revision = max(revision, int64(binary.BigEndian.Uint64(mark)))
		}
	}
	return revision, nil
}

// Revision returns that of a database file.
func Revision(path string) (revision int64, err error) {
	db, err := open(path, true)
	if err != nil {
		return 0, err
	}
	err = db.View(func(tx *bolt.Tx) (err error) {
		revision, err = revisionOf(tx)
		return err
	})
	return revision, errors.Join(err, db.Close())
}

// Members returns the member list in a database file.
func Members(path string) (members quorum.Members, err error) {
	db, err := open(path, true)
	if err != nil {
		return nil, err
	}
	err = db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(schema.Members.Name())
		if bucket == nil {
			return errors.New("it is no etcd database")
		}
		return bucket.ForEach(func(_, value []byte) error {
			var m struct {
				ID        uint64
				Name      string
				IsLearner bool
			}
			err := json.Unmarshal(value, &m)
			members = append(members, quorum.Member{ID: quorum.ID(m.ID), Name: m.Name, Learner: m.IsLearner})
			return err
		})
	})
	return members, errors.Join(err, db.Close())
}

// Create makes an empty file a database without keys, at a revision.
func Create(path string, revision int64) error {
	db, err := open(path, false)
	if err != nil {
		return err
	}
	return errors.Join(db.Update(func(tx *bolt.Tx) error {
		for _, bucket := range schema.AllBuckets {
			if _, err := tx.CreateBucket(bucket.Name()); err != nil {
				return err
			}
		}
		return tx.Bucket(schema.Meta.Name()).Put(schema.FinishedCompactKeyName, revisionKey(mvcc.Revision{Main: revision}))
	}), db.Close())
}

// Open reads a database, which it goes on to change in place.
func Open(path string) (*DB, error) {
	file, err := open(path, false)
	if err != nil {
		return nil, err
	}
	db := &DB{bolt: file, stored: map[keyHash]mvcc.Revision{}, pending: map[keyHash]entry{}}
	if err := file.View(db.index); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

func (db *DB) index(tx *bolt.Tx) (err error) {
	if db.revision, err = revisionOf(tx); err != nil {
		return err
	}
	return tx.Bucket(schema.Key.Name()).ForEach(func(at, value []byte) error {
		kv := &mvccpb.KeyValue{}
		if err := proto.Unmarshal(value, kv); err != nil || len(at) < len(mvcc.NewRevBytes()) {
			return fmt.Errorf("entry %x is unreadable", at)
		}
		switch revision := mvcc.BytesToRev(at); {
		case len(kv.Key) == 0: // left by a restore, to raise the revision
		case !mvcc.IsTombstone(at):
			db.stored[hash(kv.Key)] = revision
		default:
			delete(db.stored, hash(kv.Key))
			if revision.Main == db.revision {
				db.tombstones = append(db.tombstones, entry{revision, kv})
			}
		}
		return nil
	})
}

// Revision returns the last that has been applied.
func (db *DB) Revision() int64 { return db.revision }

// Keys returns the number of keys.
func (db *DB) Keys() int { return len(db.stored) + len(db.pending) }

// Apply applies the events of the next revision.
func (db *DB) Apply(revision int64, events []*mvccpb.Event) error {
	if revision != db.revision+1 {
		return fmt.Errorf("revision %d cannot follow %d", revision, db.revision)
	}
	db.revision, db.tombstones = revision, nil
	for i, e := range events {
		at, key := mvcc.Revision{Main: revision, Sub: int64(i)}, hash(e.Kv.Key)
		if old, ok := db.stored[key]; ok {
			db.obsolete = append(db.obsolete, old)
			delete(db.stored, key)
		}
		if old, ok := db.pending[key]; ok {
			db.bytes -= weight(old.kv)
			delete(db.pending, key)
		}
		if e.Type == mvccpb.Event_DELETE {
			db.tombstones = append(db.tombstones, entry{at, &mvccpb.KeyValue{Key: e.Kv.Key}})
		} else {
			db.pending[key], db.bytes = entry{at, e.Kv}, db.bytes+weight(e.Kv)
		}
	}
	if db.bytes < batchBytes {
		return nil
	}
	return db.flush()
}

func weight(kv *mvccpb.KeyValue) int { return len(kv.Key) + len(kv.Value) + 256 }

// pagesPerCommit bounds the pages that scattered deletions dirty in one transaction.
const pagesPerCommit = 4096

func (db *DB) flush() error {
	slices.SortFunc(db.obsolete, compareRevisions)
	for chunk := range slices.Chunk(db.obsolete, pagesPerCommit) {
		if err := db.bolt.Update(func(tx *bolt.Tx) (err error) {
			for _, at := range chunk {
				err = errors.Join(err, tx.Bucket(schema.Key.Name()).Delete(revisionKey(at)))
			}
			return err
		}); err != nil {
			return err
		}
	}
	entries := slices.SortedFunc(maps.Values(db.pending), func(a, b entry) int { return compareRevisions(a.at, b.at) })
	for key, e := range db.pending {
		db.stored[key] = e.at
	}
	clear(db.pending)
	db.obsolete, db.bytes = db.obsolete[:0], 0
	return db.bolt.Update(func(tx *bolt.Tx) error { return put(tx, entries, "") })
}

func compareRevisions(a, b mvcc.Revision) int {
	if a.Main != b.Main {
		return int(a.Main - b.Main)
	}
	return int(a.Sub - b.Sub)
}

func put(tx *bolt.Tx, entries []entry, mark string) error {
	keys := tx.Bucket(schema.Key.Name())
	keys.FillPercent = 0.9
	for _, e := range entries {
		value, err := proto.Marshal(e.kv)
		if err == nil {
			err = keys.Put(append(revisionKey(e.at), mark...), value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Each passes every key to visit, in the order of their revisions, until that returns an error.
func (db *DB) Each(visit func(*mvccpb.KeyValue) error) error {
	return db.each(func(e entry) error { return visit(e.kv) })
}

func (db *DB) each(visit func(entry) error) error {
	if err := db.flush(); err != nil {
		return err
	}
	return db.bolt.View(func(tx *bolt.Tx) error {
		return tx.Bucket(schema.Key.Name()).ForEach(func(at, value []byte) error {
			e := entry{mvcc.BytesToRev(at), &mvccpb.KeyValue{}}
			if err := proto.Unmarshal(value, e.kv); err != nil || db.stored[hash(e.kv.Key)] != e.at {
				return err
			}
			return visit(e)
		})
	})
}

// Add creates a key, in a revision of its own. A lease that the database does not know lasts an hour.
func (db *DB) Add(key string, value []byte, lease int64) error {
	revision := db.revision + 1
	kv := &mvccpb.KeyValue{Key: []byte(key), Value: value, CreateRevision: revision, ModRevision: revision, Version: 1, Lease: lease}
	return db.Apply(revision, []*mvccpb.Event{{Type: mvccpb.Event_PUT, Kv: kv}})
}

// Delete deletes keys, in a revision of its own.
func (db *DB) Delete(keys []string) error {
	var events []*mvccpb.Event
	for _, key := range keys {
		events = append(events, &mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte(key)}})
	}
	if len(events) == 0 {
		return nil
	}
	return db.Apply(db.revision+1, events)
}

// Get returns a key's value, or nil.
func (db *DB) Get(key string) ([]byte, error) {
	if err := db.flush(); err != nil {
		return nil, err
	}
	kv := &mvccpb.KeyValue{}
	err := db.bolt.View(func(tx *bolt.Tx) error {
		return proto.Unmarshal(tx.Bucket(schema.Key.Name()).Get(revisionKey(db.stored[hash([]byte(key))])), kv)
	})
	return kv.Value, err
}

// Close closes the file.
func (db *DB) Close() { _ = db.bolt.Close() }
