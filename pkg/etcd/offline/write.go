package offline

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"
)

// WriteTo writes the database to an empty file, without history, free pages or alarms.
func (db *DB) WriteTo(path string) (err error) {
	out, err := open(path, false)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	if err := db.bolt.View(func(from *bolt.Tx) error {
		return out.Update(func(to *bolt.Tx) error { return copyBuckets(to, from) })
	}); err != nil {
		return err
	}
	var entries []entry
	var size int
	var last int64
	leases := map[int64]time.Duration{}
	if err := db.each(func(e entry) error {
		if e.kv.Lease != 0 && bytes.HasPrefix(e.kv.Key, []byte(EndpointsPrefix)) {
			leases[e.kv.Lease] = max(leases[e.kv.Lease], endpointTTL)
		} else if e.kv.Lease != 0 {
			leases[e.kv.Lease] = defaultTTL
		}
		last = e.at.Main
		if entries, size = append(entries, e), size+weight(e.kv); size < batchBytes {
			return nil
		}
		full := entries
		entries, size = nil, 0
		return out.Update(func(tx *bolt.Tx) error { return put(tx, full, "") })
	}); err != nil {
		return err
	}
	return out.Update(func(tx *bolt.Tx) error {
		meta, compacted := tx.Bucket(schema.Meta.Name()), revisionKey(mvcc.Revision{Main: db.revision})
		if last < db.revision && len(db.tombstones) == 0 && db.revision > 1 {
			// etcdutl takes the revision from the last entry, so there has to be one. It writes such blanks itself.
			entries = append(entries, entry{mvcc.Revision{Main: db.revision}, &mvccpb.KeyValue{}})
		}
		return errors.Join(put(tx, entries, ""), put(tx, db.tombstones, "t"), grant(tx, leases),
			meta.Put(schema.ScheduledCompactKeyName, compacted), meta.Put(schema.FinishedCompactKeyName, compacted))
	})
}

// copyBuckets makes every bucket, and fills all but those of the keys and the alarms.
func copyBuckets(to, from *bolt.Tx) error {
	return from.ForEach(func(name []byte, source *bolt.Bucket) error {
		bucket, err := to.CreateBucket(name)
		if err != nil || bytes.Equal(name, schema.Key.Name()) || bytes.Equal(name, schema.Alarm.Name()) {
			return err
		}
		return source.ForEach(bucket.Put)
	})
}

// grant adds the leases that are missing. etcd would keep their keys for ever.
func grant(tx *bolt.Tx, leases map[int64]time.Duration) error {
	bucket, err := tx.CreateBucketIfNotExists(schema.Lease.Name())
	if err != nil {
		return err
	}
	for id, ttl := range leases {
		key := binary.BigEndian.AppendUint64(nil, uint64(id))
		if bucket.Get(key) != nil {
			continue
		}
		value, err := proto.Marshal(&leasepb.Lease{ID: id, TTL: int64(ttl.Seconds())})
		if err = errors.Join(err, bucket.Put(key, value)); err != nil {
			return err
		}
	}
	return nil
}
