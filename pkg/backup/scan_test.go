package backup

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"pgregory.net/rapid"

	"quorate.dev/quorate/pkg/base/config"
)

// follower keeps the keys that it wants, and holds them to the source at each revision that it hears of.
type follower struct {
	*rig
	prefix []byte
	facts  map[string]fact
	at     int64
	// starts lists the revisions of the snapshots.
	starts []int64
}

func (f *follower) Wants(key []byte) bool { return bytes.HasPrefix(key, f.prefix) }

func (f *follower) Scope() Scope { return Scope{} }

func (f *follower) put(kv *mvccpb.KeyValue) error {
	if f.Wants(kv.Key) {
		f.facts[string(kv.Key)] = fact{sha256.Sum256(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease}
	}
	return nil
}

func (f *follower) arrive(revision int64) {
	want := f.db.at(f.t, revision)
	maps.DeleteFunc(want, func(key string, _ fact) bool { return !f.Wants([]byte(key)) })
	require.Equal(f.t, want, f.facts)
	f.at = revision
}

func (f *follower) Snapshot(s Snapshot, db Contents) error {
	require.Greater(f.t, s.Revision, f.at)
	f.facts, f.starts = map[string]fact{}, append(f.starts, s.Revision)
	err := db.Each(f.put)
	f.arrive(s.Revision)
	return err
}

func (f *follower) Change(c Change) error {
	require.Equal(f.t, f.at+1, c.Revision, "only a snapshot may follow a gap")
	for _, e := range c.Events {
		require.True(f.t, f.Wants(e.Kv.Key))
		if delete(f.facts, string(e.Kv.Key)); e.Type == mvccpb.Event_PUT {
			_ = f.put(e.Kv)
		}
	}
	f.arrive(c.Revision)
	return nil
}

func TestAScanEqualsTheSourceAndReachesWhatARestoreDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, nil)
		r.snapshot(Base, 0)
		saved := r.db.Rev()
		for range rapid.IntRange(1, 4).Draw(t, "files") {
			for range rapid.IntRange(1, 5).Draw(t, "transactions") {
				transact(t, r.db)
			}
			if rapid.Bool().Draw(t, "snapshot") {
				r.snapshot(OnDemand, 0)
				transact(t, r.db)
			}
			saved = r.delta(rapid.Int64Range(max(1, saved-3), saved).Draw(t, "after"))
		}
		h, err := OpenHistory(t.Context(), Request{Settings: r.settings, Scratch: r.dir})
		require.NoError(t, err)
		harm := rapid.SampledFrom([]string{"none", "cut", "deleted"}).Draw(t, "harm")
		if deltas := r.chain().Deltas; harm == "cut" && len(deltas) > 0 {
			require.NoError(t, os.Truncate(r.path(rapid.SampledFrom(deltas).Draw(t, "delta").Name), 40))
		} else if harm == "deleted" && len(deltas) > 0 {
			require.NoError(t, os.Remove(r.path(rapid.SampledFrom(deltas).Draw(t, "delta").Name)))
		}
		prefix := []byte(rapid.SampledFrom([]string{"", "key/0", "key/17"}).Draw(t, "prefix"))

		whole := &follower{rig: r, prefix: prefix}
		scanned, err := h.Scan(t.Context(), config.Target{}, config.Target{}, whole)
		require.NoError(t, err)
		require.Equal(t, whole.at, scanned.End.Revision)
		require.True(t, harm != "none" || (whole.at == saved && slices.Equal(whole.starts, []int64{1})), "%d %v", whole.at, whole.starts)

		target := config.Target{Revision: rapid.Int64Range(1, saved).Draw(t, "target")}
		part := &follower{rig: r, prefix: prefix}
		_, err = h.Scan(t.Context(), target, target, part)
		if found, failure := h.Find(t.Context(), target); failure != nil {
			require.ErrorContains(t, err, "the nearest point that can be restored")
		} else {
			found.Close()
			require.NoError(t, err)
			require.Equal(t, target.Revision, part.at)
		}
	})
}
