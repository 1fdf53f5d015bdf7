package backup

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/config"
)

func TestWhichChangesAreHeartbeats(t *testing.T) {
	event := func(key, value string, version int64) *mvccpb.Event {
		return &mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte("/registry/" + key), Value: []byte(value), Version: version}}
	}
	node := event("leases/kube-node-lease/a", "", 2)
	for name, c := range map[string]struct {
		event *mvccpb.Event
		want  bool
	}{
		"a Node's":                    {node, true},
		"the scheduler's":             {event("leases/kube-system/kube-scheduler", "", 9), true},
		"a member's":                  {event("leases/kube-system/a-12345678", "\x00"+names.LabelMemberLease, 2), true},
		"a new Lease":                 {event("leases/kube-node-lease/a", "", 1), false},
		"a deleted one":               {&mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: node.Kv}, false},
		"an operator's":               {event("leases/kube-system/cert-manager", "", 2), false},
		"one in a user's namespace":   {event("leases/shop/kube-scheduler", names.LabelMemberLease, 2), false},
		"another kind with that name": {event("configmaps/kube-node-lease/a", "", 2), false},
	} {
		require.Equal(t, c.want, isHeartbeat(Change{Events: []*mvccpb.Event{node, c.event}}), name)
	}
}

func TestHeartbeatsWaitAndOtherWritesDoNot(t *testing.T) {
	require.LessOrEqual(t, heartbeatPeriods(time.Minute), 1, "etcd's history must outlast the wait")
	compressor().EncodeAll([]byte("x"), nil) // or the channel that it shares with other tests would belong to the bubble
	synctest.Test(t, func(t *testing.T) {
		const period = 10 * time.Second
		r := newRig(t, func(s *config.Backup) { s.DeltaPeriod = period })
		beat := func() { r.db.Put([]byte("/registry/leases/kube-node-lease/a"), nil, lease.NoLease) }
		beat()
		start := r.db.Rev()
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			_, err := r.record(ctx, start)
			ended <- err
		}()
		savedAfter := func(periods int) int64 {
			time.Sleep(time.Duration(periods) * period)
			synctest.Wait()
			return r.Status.Get().Saved.Revision
		}
		time.Sleep(time.Second)

		beat()
		require.Zero(t, savedAfter(5))
		require.WithinDuration(t, time.Now(), r.Status.Get().Checked, period, "the store is not stuck")
		require.Equal(t, r.db.Rev(), savedAfter(1))

		beat()
		r.db.put(1)
		require.Equal(t, r.db.Rev(), savedAfter(1))

		beat()
		stop()
		require.NoError(t, <-ended)
		require.Equal(t, r.db.Rev(), savedAfter(0), "a stop saves them")
		time.Sleep(lastSave)
	})
}
