package datastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/pki"
)

const (
	// metaBytes holds both of bbolt's meta pages, one of which changes with every commit.
	metaBytes       = 128 << 10
	answerTimeout   = 3 * time.Second
	snapshotTimeout = 30 * time.Minute
)

func databaseIn(dir string) string {
	return filepath.Join(dir, "server", "db", "etcd", "member", "snap", "db")
}

func openSnapshot(path, scratch string) (*Store, error) {
	file, err := limited.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return openStream(Snapshot, file, scratch)
}

func openStream(kind Kind, snapshot io.Reader, scratch string) (*Store, error) {
	file, err := backup.Unpack(snapshot, scratch)
	if err != nil {
		return nil, fmt.Errorf("%w; copy the whole snapshot again, or give another", err)
	}
	defer file.Close()
	return openDatabase(kind, file.Path())
}

func openDatabase(kind Kind, path string) (*Store, error) {
	db, err := offline.Open(path)
	if err != nil {
		return nil, err
	}
	return &Store{Kind: kind, Revision: db.Revision(), Close: db.Close, Each: func(visit func(Key) error) error {
		return db.Each(func(kv *mvccpb.KeyValue) error { return visit(Key{string(kv.Key), kv.Value, kv.Lease != 0}) })
	}}, nil
}

// openEtcd asks a member that runs for a snapshot. Otherwise it applies the member's log, as its database may be behind that.
func openEtcd(ctx context.Context, dir, scratch string) (*Store, error) {
	folder := etcd.Folder{Dir: datadir.Dir(dir)} // K3s has the same layout
	removed := errors.New("this server's member was removed from etcd, so it lacks the writes made since; run this on another server")
	if folder.HasTombstone() {
		return nil, removed
	}
	// A member without a quorum does not answer, and does not change either.
	if isLocked(databaseIn(dir)) {
		if s, err := askMember(ctx, dir, scratch); err == nil {
			return s, nil
		}
	}
	var database string
	copied := filepath.Join(scratch, "etcd")
	switch err := whileUnchanged(databaseIn(dir), metaBytes, func() (err error) {
		if err = os.RemoveAll(copied); err == nil {
			database, _, err = folder.Salvage(ctx, copied)
		}
		return err
	}); {
	case errors.Is(err, etcd.ErrWasRemoved):
		return nil, removed
	case errors.Is(err, etcd.ErrIsLearner):
		return nil, errors.New("this server's member never finished joining etcd; run this on another server")
	case err != nil:
		return nil, err
	}
	return openDatabase(Etcd, database)
}

func isLocked(path string) bool {
	file, err := limited.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
}

func askMember(ctx context.Context, dir, scratch string) (*Store, error) {
	var config struct {
		URLs string `json:"listen-client-urls"`
	}
	text, _ := limited.ReadFile(filepath.Join(dir, "server", "db", "etcd", "config"), limited.MaxText) // K3s's default stands in
	_ = yaml.Unmarshal(text, &config)
	url, _, _ := strings.Cut(cmp.Or(config.URLs, "https://127.0.0.1:2379"), ",")
	credentials, err := pki.ClientTLS(datadir.Dir(dir).CA(datadir.EtcdServerCA).Cert, datadir.Dir(dir).Leaf(datadir.EtcdClient))
	if err != nil {
		return nil, err
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{url}, TLS: credentials, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	silence := time.AfterFunc(answerTimeout, cancel)
	status, err := client.Status(ctx, url)
	if silence.Stop(); err != nil || status.IsLearner {
		return nil, errors.Join(err, etcd.ErrIsLearner)
	}
	stream, err := client.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }()
	return openStream(Etcd, stream, scratch)
}

// Applied returns the last revision in the database of a data dir's member, all of which is committed. It is zero if there is none, or if K3s runs.
func Applied(dir string) int64 {
	if isLocked(databaseIn(dir)) || !datadir.Exists(databaseIn(dir)) {
		return 0
	}
	revision, _ := offline.Revision(databaseIn(dir))
	return revision
}
