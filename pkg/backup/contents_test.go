package backup

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease"

	"quorate.dev/quorate/pkg/base/config"
)

func TestContentsAreTheLatestOfEachWantedKey(t *testing.T) {
	for _, compress := range []bool{false, true} {
		r := newRig(t, func(b *config.Backup) { b.Compress = compress })
		for i, key := range []string{"a/1", "a/2", "a/gone", "b/1", "a/1"} {
			r.db.Put([]byte(key), []byte{'0' + byte(i)}, lease.NoLease)
		}
		r.db.DeleteRange([]byte("a/gone"), nil)
		r.snapshot(Base, 0)
		reader, snapshot := Reader{Store: r.Store, Scratch: r.dir}, r.chain().newest()
		wants := func(key []byte) bool { return bytes.HasPrefix(key, []byte("a/")) }
		stored, err := os.ReadFile(r.path(snapshot.Name))
		require.NoError(t, err)

		contents, err := reader.contents(t.Context(), snapshot, wants)
		require.NoError(t, err)
		var got []string
		require.NoError(t, contents.Each(func(kv *mvccpb.KeyValue) error {
			got = append(got, string(kv.Key)+"="+string(kv.Value))
			return nil
		}))
		contents.close()
		require.Equal(t, []string{"a/2=1", "a/1=4"}, got)
		after, err := os.ReadFile(r.path(snapshot.Name))
		require.NoError(t, err)
		require.Equal(t, stored, after)

		misplaced := snapshot
		misplaced.Revision++
		_, err = reader.contents(t.Context(), misplaced, wants)
		require.ErrorContains(t, err, "its marker says")

		stored[len(stored)/2] ^= 1
		require.NoError(t, os.WriteFile(r.path(snapshot.Name), stored, 0o600))
		_, err = reader.contents(t.Context(), snapshot, wants)
		require.True(t, skippable(err), err)
	}
}
