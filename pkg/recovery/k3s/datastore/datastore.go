// Package datastore reads the keys of a K3s cluster, out of embedded etcd, SQLite or a snapshot.
//
// It works on a copy, so K3s's files are only ever opened for reading, and K3s may be running.
package datastore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"quorate.dev/quorate/pkg/base/limited"
)

// A Kind says where the keys are from.
type Kind string

// The kinds.
const (
	Etcd     Kind = "embedded etcd"
	SQLite   Kind = "SQLite"
	Snapshot Kind = "a snapshot"
)

// A Key is one that is live.
type Key struct {
	Name  string
	Value []byte
	// Expires is set if it has a lease.
	Expires bool
}

// A Store is a cluster's keys at one revision.
type Store struct {
	Kind     Kind
	Revision int64
	// Each passes every key to visit, until that returns an error.
	Each  func(visit func(Key) error) error
	Close func()
}

// ErrNone means that a data dir has no datastore.
var ErrNone = errors.New("it has neither etcd's data nor state.db; give --from the data dir of a K3s server that has one, or a snapshot")

// Open reads K3s's data dir, or a snapshot. scratch is an empty folder.
func Open(ctx context.Context, path, scratch string) (s *Store, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%w; give --from K3s's data dir or a snapshot, which you may read", err)
	}
	db := filepath.Join(path, "server", "db")
	_, etcdErr := os.Stat(filepath.Join(db, "etcd", "member", "wal"))
	_, sqliteErr := os.Stat(filepath.Join(db, "state.db"))
	switch {
	case !info.IsDir():
		s, err = openSnapshot(path, scratch)
	case etcdErr == nil:
		s, err = openEtcd(ctx, path, scratch)
	case errors.Is(etcdErr, fs.ErrPermission):
		err = fmt.Errorf("%w; run this as root, or on a copy", etcdErr)
	case sqliteErr == nil:
		s, err = openSQLite(ctx, filepath.Join(db, "state.db"), scratch)
	default:
		err = ErrNone
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// whileUnchanged runs read until the first bytes of a file are the same before and after.
func whileUnchanged(witness string, size int64, read func() error) error {
	head := func() []byte {
		file, err := limited.Open(witness)
		if err != nil { // read reports one that matters
			return nil
		}
		defer func() { _ = file.Close() }()
		data, _ := io.ReadAll(io.LimitReader(file, size))
		return data
	}
	for range 5 {
		before := head()
		if err := read(); bytes.Equal(before, head()) {
			return err
		}
	}
	return errors.New("it keeps changing while it is read; stop K3s, and run this again")
}
