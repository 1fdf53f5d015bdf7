package backup

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/etcd/offline"
)

// Contents reads some of the keys in a snapshot, without decoding the others.
type Contents struct {
	db    *bolt.DB
	wants func(key []byte) bool
}

// contents opens a snapshot once its checksum has been verified. A plain one in a folder is read where it lies.
func (r Reader) contents(ctx context.Context, s Snapshot, wants func([]byte) bool) (Contents, error) {
	if _, local := r.Store.(store.Folder); local {
		var db *bolt.DB
		if r.readAt(ctx, s.Name, func(file *os.File, image *io.SectionReader) (err error) {
			if _, err = checkImage(image); err == nil {
				db, err = openDatabaseOf(s, fmt.Sprint("/proc/self/fd/", file.Fd()))
			}
			return err
		}) == nil {
			return Contents{db, wants}, nil
		} // or it is packed, or damaged, or its file system cannot map or lock it
	}
	var file *datadir.Scratch
	if err := r.read(ctx, s.Name, &meter{}, func(stored io.Reader) (err error) {
		file, err = unpack(stored, r.Keys, r.Scratch)
		return err
	}); err != nil {
		return Contents{}, err
	}
	defer file.Close() // the database opens it anew
	db, err := openDatabaseOf(s, file.Path())
	if err != nil {
		return Contents{}, r.blame(s.Name, err)
	}
	return Contents{db, wants}, nil
}

func openDatabaseOf(s Snapshot, path string) (*bolt.DB, error) {
	revision, err := offline.Revision(path)
	if err != nil {
		return nil, damaged("%v", err)
	} else if err := s.checkRevision(revision); err != nil {
		return nil, err
	}
	return bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: 5 * time.Second})
}

func (c Contents) close() { _ = c.db.Close() }

// Each passes every wanted key to visit, in the order of their revisions, until that returns an error.
func (c Contents) Each(visit func(*mvccpb.KeyValue) error) error {
	return c.db.View(func(tx *bolt.Tx) error {
		keys, latest := tx.Bucket(schema.Key.Name()), map[string][]byte{}
		if err := keys.ForEach(func(at, value []byte) error {
			switch key, err := keyOf(value); {
			case err != nil || len(at) < len(mvcc.NewRevBytes()):
				return fmt.Errorf("entry %x of the snapshot is unreadable", at)
			case len(key) == 0 || !c.wants(key): // a restore leaves an entry without a key, to raise the revision
			case mvcc.IsTombstone(at):
				delete(latest, string(key))
			default:
				latest[string(key)] = at
			}
			return nil
		}); err != nil {
			return err
		}
		for _, at := range slices.SortedFunc(maps.Values(latest), bytes.Compare) {
			kv := &mvccpb.KeyValue{}
			if err := proto.Unmarshal(keys.Get(at), kv); err != nil {
				return fmt.Errorf("entry %x of the snapshot is unreadable", at)
			}
			if err := visit(kv); err != nil {
				return err
			}
		}
		return nil
	})
}

// keyOf returns the key of an encoded KeyValue. etcd writes it first, so the value is seldom decoded.
func keyOf(value []byte) ([]byte, error) {
	if len(value) > 0 && value[0] == keyTag {
		if key, n := protowire.ConsumeBytes(value[1:]); n >= 0 {
			return key, nil
		}
	}
	kv := &mvccpb.KeyValue{}
	err := proto.Unmarshal(value, kv)
	return kv.Key, err
}
