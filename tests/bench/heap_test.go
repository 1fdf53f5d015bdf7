//go:build bench

package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// heapOf collects a server's garbage, writes its heap profile to a file, and returns the MiB that are left.
func heapOf(t *testing.T, s *harness.Server, file string) float64 {
	config, err := s.EtcdTLS()
	require.NoError(t, err)
	client := http.Client{Timeout: harness.Deadline, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	get := func(path string) []byte {
		const httpPort = 2382
		reply, err := client.Get(s.URL(httpPort) + path)
		require.NoError(t, err)
		defer func() { _ = reply.Body.Close() }()
		body, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, reply.StatusCode)
		return body
	}
	require.NoError(t, os.WriteFile(file, get("/debug/pprof/heap?gc=1"), 0o600))
	line := harness.Grep(string(get("/debug/pprof/heap?gc=1&debug=1")), "# HeapAlloc = ")[0]
	bytes, err := strconv.ParseFloat(strings.TrimPrefix(line, "# HeapAlloc = "), 64)
	require.NoError(t, err)
	return bytes / (1 << 20)
}

// logHold outlasts the 30 s for which a leader keeps its whole raft log in memory after it has sent a learner its database.
const logHold = 35 * time.Second

// TestHeapOverRejoins leaves its profiles in bin/. TRIALS sets the number of rounds.
func TestHeapOverRejoins(t *testing.T) {
	const rejoins = 200
	cluster := harness.New(t)
	cluster.Flags = []string{"--etcd-arg=enable-pprof=true"}
	// With five voters etcd makes no one wait between a join and the next removal.
	cluster.Grow(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
	a, e := cluster.Servers[0], cluster.Servers[4]
	a.MakeLeader(t)
	read := func(figures *[]string, when string, round int) {
		*figures = append(*figures, fmt.Sprintf("%.0f", heapOf(t, a, fmt.Sprintf("../../bin/heap-%s-%04d.pprof", when, round*rejoins))))
		t.Logf("%s: %v MiB", when, *figures)
	}
	var busy, rested []string
	rounds := countOr(5)
	read(&rested, "rested", 0)
	for round := 1; round <= rounds; round++ {
		for range rejoins {
			timeRemoval(t, a, e)
			e.Restart(t)
			a.WaitNode(t, e.Name, harness.ShowsRejoined(e, e.Member(t)))
		}
		read(&busy, "busy", round)
		time.Sleep(logHold)
		for range 200 { // etcd looks at its log every 100 entries
			a.PutKey(t, "key", "")
		}
		read(&rested, "rested", round)
	}
	report(t, row{what: fmt.Sprintf("The leader's live heap after every %d of %d rejoins", rejoins, rounds*rejoins), quorate: strings.Join(busy, ", ") + " MiB"})
	report(t, row{what: "The same at the start, and after a rest each time", quorate: strings.Join(rested, ", ") + " MiB"})
}
