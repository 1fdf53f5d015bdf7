package registry

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/mirror"
)

// mixedCluster holds the records of cluster 2 as the releases write them. All call themselves the same.
func mixedCluster() mirror.Copy {
	keys := mirror.Copy{}
	for key, value := range map[string]string{
		"servers/last":            `{"id": "1", "cluster": "2", "version": "v0.1.0-dev"}`,
		"server-details/last":     `{"id": "1", "version": "v0.1.0-dev", "hosts": ["last"]}`,
		"servers/bare":            `{"id": "2", "cluster": "2", "version": "v0.1.0-dev"}`,
		"servers/copied":          `{"id": "3", "cluster": "2", "version": "v0.1.0-dev"}`,
		"server-details/copied":   `{"id": "3", "version": "v0.1.0-dev", "hosts": ["copied"], "copied": true}`,
		"servers/replaced":        `{"id": "4", "cluster": "2", "version": "v0.1.0-dev"}`,
		"server-details/replaced": `{"id": "a former server's", "version": "v0.1.0-dev", "hosts": ["replaced"]}`,
		"servers/before-a-reset":  `{"id": "5", "cluster": "1", "version": "v0.1.0-dev"}`,
	} {
		keys["/quorate/"+key] = &mvccpb.KeyValue{Key: []byte("/quorate/" + key), Value: []byte(value)}
	}
	return keys
}

func TestOnlyServersFromBeforeTheOldestReleaseAreTooOld(t *testing.T) {
	records, err := recordsIn(mixedCluster())
	require.NoError(t, err)
	require.Equal(t, []string{"bare", "copied", "replaced"}, records.TooOld(2))
	require.EqualError(t, ErrTooOld("a", "b"), "the release on server a, b is older than 481f58b; upgrade to release 481f58b there first")
	require.NoError(t, ErrTooOld(records.TooOld(3)...), "a restore has made another cluster")
}

func TestStatusNamesServersThatAreTooOld(t *testing.T) {
	report := health.Report{Verdict: health.Healthy}
	ReportTooOld(&report, mixedCluster(), 2, "bare")
	require.Equal(t, health.Degraded, report.Verdict)
	require.Len(t, report.Problems, 2, "this server's own entry is about to be replaced")
	require.Contains(t, report.Problems[0].Next, "upgrade copied to release 481f58b first")

	report = health.Report{Verdict: health.NoQuorum}
	ReportTooOld(&report, mixedCluster(), 2, "last")
	require.Equal(t, health.NoQuorum, report.Verdict)

	damaged := mixedCluster()
	damaged["/quorate/server-details/last"].Value = []byte("{")
	for _, keys := range []mirror.Copy{nil, damaged} {
		report = health.Report{Verdict: health.Healthy}
		ReportTooOld(&report, keys, 2, "bare")
		require.Equal(t, health.Report{Verdict: health.Healthy}, report)
	}
}
