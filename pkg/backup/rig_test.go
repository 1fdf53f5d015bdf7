package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/etcd/revisions"
)

// tester is what testing and rapid have in common.
type tester interface {
	require.TestingT
	Cleanup(func())
	Context() context.Context
}

// database is etcd's own store, as a Source.
type database struct {
	mvcc.WatchableKV
	backend backend.Backend
}

func openDatabase(t tester, path string) database {
	be := backend.NewDefaultBackend(zap.NewNop(), path, func(c *backend.BackendConfig) { c.UnsafeNoFsync, c.MmapSize = true, 64<<20 })
	db := database{mvcc.New(zap.NewNop(), be, &lease.FakeLessor{}, mvcc.StoreConfig{}), be}
	t.Cleanup(func() { _, _ = db.Close(), be.Close() })
	return db
}

func (d database) Revision() int64 { return d.Rev() }

func (d database) Watch(from int64) (<-chan []*mvccpb.Event, func()) {
	return revisions.Store{KV: d, Backend: func() backend.Backend { return d.backend }}.Watch(from)
}

func (d database) Snapshot(context.Context) (io.ReadCloser, error) {
	var image bytes.Buffer
	d.Commit()
	snapshot := d.backend.Snapshot()
	defer func() { _ = snapshot.Close() }()
	_, err := snapshot.WriteTo(&image)
	sum := sha256.Sum256(image.Bytes())
	image.Write(sum[:])
	return io.NopCloser(&image), err
}

// fact is all that etcd knows of a key.
type fact struct {
	Value                             [sha256.Size]byte
	Created, Modified, Version, Lease int64
}

func (d database) at(t tester, revision int64) map[string]fact {
	read := d.Read(mvcc.ConcurrentReadTxMode, traceutil.TODO())
	defer read.End()
	result, err := read.Range(t.Context(), []byte{0}, []byte{}, mvcc.RangeOptions{Rev: revision})
	require.NoError(t, err)
	facts := map[string]fact{}
	for _, kv := range result.KVs {
		facts[string(kv.Key)] = fact{sha256.Sum256(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease}
	}
	return facts
}

func (d database) put(n int) {
	for range n {
		d.Put([]byte("key"), []byte(time.Now().String()), lease.NoLease)
	}
}

// rig is a database, and a folder that it is backed up to.
type rig struct {
	t tester
	*Scheduler
	db  database
	dir string
}

var testTimeline = Timeline{Fingerprint: "abc", Cluster: 1}

func newRig(t tester, change func(*config.Backup)) *rig {
	dir, err := os.MkdirTemp("", "quorate-backup-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	settings := config.Backup{Name: "snap", Schedule: "@every 24h", Dir: filepath.Join(dir, "store"), DeltaPeriod: time.Hour}
	if change != nil {
		change(&settings)
	}
	writers, err := Writers(settings, testTimeline, "a", dir)
	require.NoError(t, err)
	db := openDatabase(t, filepath.Join(dir, "db"))
	return &rig{t, NewScheduler(writers[0], db, &Clock{}), db, dir}
}

func (r *rig) snapshot(kind Kind, round int64) {
	require.NoError(r.t, r.take(r.t.Context(), kind, round))
}

// delta saves all after a revision in one file, and returns the last.
func (r *rig) delta(after int64) int64 {
	r.reread.Fire()
	saved, err := r.record(r.t.Context(), after)
	require.NoError(r.t, err)
	return saved
}

func (r *rig) chain() Chain {
	catalog, err := ReadCatalog(r.t.Context(), r.Store)
	require.NoError(r.t, err)
	return catalog.Chain(r.Timeline)
}

func (r *rig) path(name string) string { return filepath.Join(r.settings.Dir, name) }

func (r *rig) restore(target config.Target) (Found, error) {
	return Find(r.t.Context(), Request{Restore: config.Restore{Path: r.settings.Dir, To: target}, Settings: r.settings, Scratch: r.dir})
}

// requireRestores asserts that etcd, started on a restore of a revision, holds what the source held then.
func (r *rig) requireRestores(revision int64) database {
	found, err := r.restore(config.Target{Revision: revision})
	require.NoError(r.t, err)
	defer found.Close()
	file, err := os.CreateTemp(r.dir, "restored")
	require.NoError(r.t, err)
	_, err = io.Copy(file, found.Contents())
	require.NoError(r.t, err)
	require.NoError(r.t, file.Close())
	restored, want := openDatabase(r.t, file.Name()), r.db.at(r.t, revision)
	require.Equal(r.t, revision, restored.Rev())
	require.Equal(r.t, want, restored.at(r.t, 0))
	require.Len(r.t, want, found.Keys)
	return restored
}
