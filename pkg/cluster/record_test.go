package cluster

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/etcd/etcdtest"
)

func TestAnUpdateLosesNoOtherWrite(t *testing.T) {
	ctx, kv, counts := t.Context(), etcdtest.Start(t), Table[int]("/counts/")
	a, tries := counts.At("a"), 0
	require.NoError(t, a.Update(ctx, kv, func(n *int) error {
		*n++
		if tries++; tries == 1 {
			return a.Put(ctx, kv, 10)
		}
		return nil
	}))
	rows, err := counts.List(ctx, kv)
	require.NoError(t, err)
	require.Equal(t, 11, rows["a"].Value)

	refusal := errors.New("no")
	require.ErrorIs(t, a.Update(ctx, kv, func(n *int) error { *n = 0; return refusal }), refusal)
	require.NoError(t, a.Update(ctx, kv, func(*int) error { return nil }))
	require.NoError(t, counts.At("b").Update(ctx, kv, func(*int) error { return nil }))
	after, err := counts.List(ctx, kv)
	require.NoError(t, err)
	require.Equal(t, rows, after, "what has not changed is not written")
}

func TestATableNamesAnUnreadableRow(t *testing.T) {
	keys := mirror.Copy{"/counts/a": {Key: []byte("/counts/a"), Value: []byte("1")}, "/other": {Key: []byte("/other"), Value: []byte("x")}}
	rows, err := Table[int]("/counts/").Cached(keys)
	require.NoError(t, err)
	require.Equal(t, Rows[int]{"a": {Value: 1}}, rows)
	_, err = Table[int]("/").Cached(keys)
	require.ErrorContains(t, err, "/other")
}
