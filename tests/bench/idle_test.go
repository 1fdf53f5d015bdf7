//go:build bench

package bench

import (
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

var requestCount = regexp.MustCompile(`(?m)^grpc_server_started_total\{grpc_method="(\w+)".*\} (\S+)$`)

// TestIdleRequests counts the etcd requests that each member serves in one idle minute.
// All three servers run the API server, whose own requests count too.
func TestIdleRequests(t *testing.T) {
	cluster := harness.Start(t, harness.EtcdAndAPI, harness.EtcdAndAPI, harness.EtcdAndAPI)
	a, b, _ := cluster.Three()
	a.MakeLeader(t)
	time.Sleep(idleTime)
	read := func(s *harness.Server) map[string]float64 {
		_, password := s.ReadToken(t, harness.FileMetricsToken)
		_, metrics, err := s.GetWith(t.Context(), "/metrics", password)
		require.NoError(t, err)
		counts := map[string]float64{}
		for _, match := range requestCount.FindAllStringSubmatch(metrics, -1) {
			n, err := strconv.ParseFloat(match[2], 64)
			require.NoError(t, err)
			counts[match[1]] += n
		}
		require.NotEmpty(t, counts)
		return counts
	}
	before := []map[string]float64{read(a), read(b)}
	time.Sleep(time.Minute)
	for i, role := range []string{"the leader", "a follower"} {
		total := 0.0
		for method, n := range read(cluster.Servers[i]) {
			if n -= before[i][method]; n > 0 {
				total += n
				t.Logf("%s: %.0f %s", role, n, method)
			}
		}
		report(t, row{what: "etcd requests in an idle minute: " + role, quorate: strconv.Itoa(int(total))})
	}
}
