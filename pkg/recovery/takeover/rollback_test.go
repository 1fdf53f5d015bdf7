package takeover

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

func TestAStoredTakeoverCanStillBeRolledBack(t *testing.T) {
	j, err := readVersioned("testdata/format-1/takeover.json", func(j journal) int { return j.Format })
	require.NoError(t, err)
	require.Equal(t, journal{
		1, time.Date(2026, 12, 31, 8, 0, 0, 0, time.UTC), "k3s.service", serverRole, "/var/lib/quorate", []string{configFile},
		podsOf{"/run/crio.sock", "/kubelet"}, firstServer{"https://192.0.2.1:9345", "PEM"}, []string{"/volume"}, true, true, true,
	}, j)
	began, err := readRecord("testdata/format-1")
	require.NoError(t, err)
	require.True(t, began.Finished)

	lines, err := losses(began, func(visit func(*mvccpb.KeyValue) error) (err error) {
		for key, revisions := range map[string][2]int64{
			"configmaps/default/kept": {500, 500}, "configmaps/default/edited": {10, 501}, "configmaps/shop/new": {502, 503}, "leases/kube-node-lease/a": {10, 600},
		} {
			err = errors.Join(err, visit(&mvccpb.KeyValue{Key: []byte("/registry/" + key), CreateRevision: revisions[0], ModRevision: revisions[1]}))
		}
		return err
	})
	require.NoError(t, err)
	require.Equal(t, []string{"configmaps changed: default/edited", "configmaps created: shop/new", "secrets deleted: default/gone"}, lines)
}
