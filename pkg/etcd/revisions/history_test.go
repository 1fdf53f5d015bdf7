package revisions

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
)

// spied is a store that notes how far behind its watchers begin.
type spied struct {
	mvcc.WatchableKV
	behind, watchers atomic.Int64
}

type spiedStream struct {
	mvcc.WatchStream
	kv *spied
}

func (s *spied) NewWatchStream() mvcc.WatchStream {
	return spiedStream{s.WatchableKV.NewWatchStream(), s}
}

func (s spiedStream) Watch(ctx context.Context, id mvcc.WatchID, key, end []byte, from int64, filters ...mvcc.FilterFunc) (mvcc.WatchID, error) {
	s.kv.behind.Store(max(s.kv.behind.Load(), s.kv.Rev()-from))
	defer s.kv.watchers.Add(1)
	return s.WatchStream.Watch(ctx, id, key, end, from, filters...)
}

func open(t *testing.T) (Store, *spied) {
	db := backend.NewDefaultBackend(zap.NewNop(), filepath.Join(t.TempDir(), "db"), func(c *backend.BackendConfig) {
		c.UnsafeNoFsync, c.MmapSize = true, 64<<20
	})
	kv := &spied{WatchableKV: mvcc.New(zap.NewNop(), db, &lease.FakeLessor{}, mvcc.StoreConfig{})}
	t.Cleanup(func() { _, _ = kv.Close(), db.Close() })
	return Store{KV: kv, Backend: func() backend.Backend { return db }}, kv
}

// write makes n revisions, each of a put and, now and then, a deletion.
func (s *spied) write(n, size int) {
	for i := range n {
		txn := s.Write(traceutil.TODO())
		txn.Put(fmt.Append(nil, "key", i%7), make([]byte, size), lease.NoLease)
		if i%3 == 0 {
			txn.DeleteRange(fmt.Append(nil, "key", (i+1)%7), nil)
		}
		txn.End()
	}
}

func next[T any](t *testing.T, from <-chan T) (value T, open bool) {
	t.Helper()
	select {
	case value, open = <-from:
	case <-time.After(time.Minute):
		t.Fatal("nothing arrives")
	}
	return value, open
}

// until takes changes up to a revision, and checks that each piece is small and of whole revisions.
func until(t *testing.T, changes <-chan []*mvccpb.Event, revision int64) (all []*mvccpb.Event) {
	t.Helper()
	for last := int64(0); last < revision; last = all[len(all)-1].Kv.ModRevision {
		events, open := next(t, changes)
		require.True(t, open)
		require.Greater(t, events[0].Kv.ModRevision, last)
		size := 0
		for _, e := range events {
			size += len(e.Kv.Value)
		}
		require.Less(t, size, 2*pieceBytes)
		all = append(all, events...)
	}
	return all
}

func TestBacklogEqualsEtcdsWatchAndIsNotAskedOfIt(t *testing.T) {
	s, kv := open(t)
	kv.write(1200, 4096)
	s.Backend().ForceCommit()
	kv.write(50, 10) // still in etcd's buffer
	changes, stop := s.Watch(2)
	defer stop()
	got := until(t, changes, kv.Rev())
	kv.write(5, 10)
	got = append(got, until(t, changes, kv.Rev())...)
	require.LessOrEqual(t, kv.behind.Load(), int64(closeEnough))

	stream := kv.WatchableKV.NewWatchStream()
	defer stream.Close()
	_, err := stream.Watch(t.Context(), 0, []byte{0}, []byte{}, 2)
	require.NoError(t, err)
	for len(got) > 0 {
		response, _ := next(t, stream.Chan())
		for _, want := range response.Events {
			require.Equal(t, want.String(), got[0].String())
			got = got[1:]
		}
	}
}

func TestRevisionThatWasJustCommittedIsReadOnce(t *testing.T) {
	s, kv := open(t)
	kv.Put([]byte("key"), nil, lease.NoLease)
	for range 2 {
		events, _ := s.read(2)
		require.Len(t, events, 1)
		s.Backend().ForceCommit()
	}
}

func TestWatcherThatFallsBehindIsReplacedByReading(t *testing.T) {
	s, kv := open(t)
	changes, stop := s.Watch(2)
	defer stop()
	require.Eventually(t, func() bool { return kv.watchers.Load() == 1 }, time.Minute, time.Millisecond)
	kv.write(1000, 4096) // while nothing is taken
	revision := int64(1)
	for _, e := range until(t, changes, kv.Rev()) {
		require.Contains(t, []int64{revision, revision + 1}, e.Kv.ModRevision)
		revision = e.Kv.ModRevision
	}
	require.Eventually(t, func() bool { return kv.watchers.Load() == 2 }, time.Minute, time.Millisecond)
}

func TestCompactionInTheBacklogEndsIt(t *testing.T) {
	s, kv := open(t)
	kv.write(1000, 4096)
	changes, stop := s.Watch(2)
	defer stop()
	events, _ := next(t, changes)
	done, err := kv.Compact(traceutil.TODO(), 900)
	require.NoError(t, err)
	next(t, done)
	last := int64(1)
	for open := true; open; events, open = next(t, changes) {
		require.Equal(t, last+1, events[0].Kv.ModRevision)
		last = events[len(events)-1].Kv.ModRevision
	}
	require.Less(t, last, int64(900))
}

func TestClosedDatabaseIsNotRead(t *testing.T) {
	db := backend.NewDefaultBackend(zap.NewNop(), filepath.Join(t.TempDir(), "db"))
	kv, stopping := &spied{WatchableKV: mvcc.New(zap.NewNop(), db, &lease.FakeLessor{}, mvcc.StoreConfig{})}, make(chan struct{})
	kv.write(20, 10)
	close(stopping)
	require.NoError(t, kv.Close())
	require.NoError(t, db.Close())
	_, known := Store{KV: kv, Backend: func() backend.Backend { return db }, Stopping: stopping}.read(2)
	require.False(t, known)
}
