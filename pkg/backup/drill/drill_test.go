package drill

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
)

func TestOnlyEqualDataPasses(t *testing.T) {
	sum := func(kvs ...*mvccpb.KeyValue) (d digest) {
		for _, kv := range kvs {
			d.add(kv)
		}
		return d
	}
	a, b := &mvccpb.KeyValue{Key: []byte("a"), Value: []byte("1")}, &mvccpb.KeyValue{Key: []byte("b"), Value: []byte("2")}
	for name, tc := range map[string]struct {
		rehearsal
		unread error
		want   api.DrillResult
	}{
		"in another order":     {rehearsal{Digest: sum(b, a)}, nil, api.DrillPassed},
		"a key is missing":     {rehearsal{Digest: sum(a)}, nil, api.DrillFailed},
		"a value differs":      {rehearsal{Digest: sum(a, &mvccpb.KeyValue{Key: b.Key, Value: a.Value})}, nil, api.DrillFailed},
		"a revision differs":   {rehearsal{Digest: sum(a, &mvccpb.KeyValue{Key: b.Key, Value: b.Value, ModRevision: 2})}, nil, api.DrillFailed},
		"damaged, and sealed":  {rehearsal{Sealed: true, Failure: "cut short"}, mvcc.ErrCompacted, api.DrillFailed},
		"sealed":               {rehearsal{Sealed: true}, nil, api.DrillPartial},
		"etcd has compacted":   {rehearsal{Digest: sum(a)}, mvcc.ErrCompacted, api.DrillPartial},
		"etcd cannot be read":  {rehearsal{Digest: sum(a, b)}, errors.New("closed"), api.DrillSkipped},
		"the disk has no room": {rehearsal{Obstacle: "no room"}, nil, api.DrillSkipped},
	} {
		got, message := judge(tc.rehearsal, sum(a, b), tc.unread)
		require.Equal(t, tc.want, got, "%s: %s", name, message)
	}
}

func TestWhenADrillIsDue(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Date(2030, 1, 2, 0, 0, 0, 5e8, time.UTC)
	ended := func(ago time.Duration, result api.DrillResult) record {
		return record{Began: now.Add(-ago), Last: api.Drill{Time: metav1.NewTime(now.Add(-ago)).Rfc3339Copy(), Result: result}}
	}
	crashed := ended(day, api.DrillPassed)
	crashed.Began = now.Add(-time.Minute)
	for name, tc := range map[string]struct {
		record
		running, snapshotAge, want time.Duration
	}{
		"the first":                     {record{}, 0, day, settle},
		"a restart does not repeat it":  {ended(time.Hour, api.DrillPassed), 0, 0, 23 * time.Hour},
		"one that was missed":           {ended(3*day, api.DrillPartial), time.Minute, day, settle - time.Minute},
		"a failure":                     {ended(time.Minute, api.DrillFailed), day, day, retry - time.Minute},
		"a failure, and a new snapshot": {ended(time.Minute, api.DrillFailed), day, time.Second, 0},
		"a failure, and a wrong clock":  {ended(time.Minute, api.DrillFailed), day, -day, retry - time.Minute},
		"no room":                       {ended(time.Minute, api.DrillSkipped), day, 0, retry - time.Minute},
		"a crash during the last":       {crashed, 0, 0, retry - time.Minute},
		"a clock that was ahead":        {ended(-100*day, api.DrillPassed), day, day, 0},
	} {
		require.Equal(t, tc.want, tc.due(day, now.Add(-tc.running), now.Add(-tc.snapshotAge), now).Sub(now), name)
	}
}
