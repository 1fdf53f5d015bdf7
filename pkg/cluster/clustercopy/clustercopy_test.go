package clustercopy

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/mirror"
)

func copyWith(record string) mirror.Copy {
	return mirror.Copy{string(Record): &mvccpb.KeyValue{Value: []byte(record)}}
}

func TestNothingRunsUnheldUntilTheRecordSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := Hold{IsCopy: true, Records: &watched.Value[mirror.Copy]{}}
		var held, free, later atomic.Int32
		go h.Follow(t.Context(), func(ctx context.Context, isHeld bool) {
			running := map[bool]*atomic.Int32{true: &held, false: &free}[isHeld]
			running.Add(1)
			defer running.Add(-1)
			<-ctx.Done()
		})
		go h.After(func(context.Context) { later.Add(1) })(t.Context())
		for _, step := range []struct {
			records mirror.Copy
			want    []int32
		}{
			{nil, []int32{0, 0, 0}},
			{copyWith(`{"held": true}`), []int32{1, 0, 0}},
			{nil, []int32{1, 0, 0}},
			{copyWith(`damaged`), []int32{1, 0, 0}},
			{copyWith(`{}`), []int32{0, 1, 1}},
		} {
			h.Records.Set(step.records)
			synctest.Wait()
			require.Equal(t, step.want, []int32{held.Load(), free.Load(), later.Load()}, "%v", step.records)
		}
	})
}

func TestACopyNeverTakesItsSourcesAddress(t *testing.T) {
	source, own := netip.MustParseAddr("10.0.0.100"), netip.MustParseAddr("10.0.0.200")
	require.True(t, Hold{}.MayTake(t.Context(), source), "in a cluster that is no copy")

	h := Hold{IsCopy: true, Records: &watched.Value[mirror.Copy]{}}
	h.Records.Set(copyWith(`{"sourceAddresses": ["10.0.0.100"]}`))
	require.False(t, h.MayTake(t.Context(), source))
	require.True(t, h.MayTake(t.Context(), own))
	require.Len(t, h.Notes([]netip.Addr{source, own}), 1)
}
