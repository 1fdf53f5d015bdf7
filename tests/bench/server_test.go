//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
)

// idleTime lets a server finish starting before its memory is read.
const idleTime = 15 * time.Second

// hostsOf adds servers that run this build, or else the last release. They are not started.
func hostsOf(t *testing.T, kind side, roles ...harness.Role) *harness.Cluster {
	cluster := harness.New(t)
	for _, role := range roles {
		if s := cluster.Add(t, role); kind != sideQuorate {
			s.Binary = releasedBinary(t)
		}
	}
	return cluster
}

func TestStart(t *testing.T) {
	first, again := map[side]*samples{sideQuorate: {}, sideRelease: {}}, map[side]*samples{sideQuorate: {}, sideRelease: {}, sideStock: {}}
	timeStart := func(t *testing.T, s *harness.Server) time.Duration {
		began := time.Now()
		s.Launch(t)
		timeUntil(t, began, "it has a kubeconfig", func(context.Context) error {
			_, err := os.Stat(s.Path(harness.FileKubeconfig))
			return err
		})
		took := timeUntil(t, began, "the API is ready", apiReady(t, s))
		s.WaitLeaseRenewed(t, harness.ControllerManager)
		s.WaitChild(t, harness.Scheduler)
		return took
	}
	for range trials {
		for _, kind := range []side{sideQuorate, sideRelease} {
			t.Run(string(kind), func(t *testing.T) {
				cluster := hostsOf(t, kind, harness.Full)
				a := cluster.Servers[0]
				first[kind].addTime(timeStart(t, a))
				a.Kill(t)
				again[kind].addTime(timeStart(t, a))
				if kind == sideRelease {
					base := replace(t, cluster)
					base.stop()
					again[sideStock].addTime(base.start())
				}
			})
		}
	}
	compare(t, "Restart to API ready, against the last release", again[sideQuorate], again[sideRelease], 0.5)
	report(t, row{what: "The same, against stock", quorate: again[sideQuorate].String(), baseline: again[sideStock].String()})
	compare(t, "A first start, against the last release", first[sideQuorate], first[sideRelease], 0.5)
}

// startFive starts a leader in the given role, and returns a way to remove and rejoin another server n times.
// With five voters etcd makes no one wait between a join and the next removal.
func startFive(t *testing.T, role harness.Role) (leader *harness.Server, cycles func(n int) *samples) {
	cluster := harness.Start(t, role, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
	a, e := cluster.Servers[0], cluster.Servers[4]
	a.MakeLeader(t)
	time.Sleep(linkAge)
	return a, func(n int) *samples {
		var removal samples
		for range n {
			removal.addTime(timeRemoval(t, a, e))
			timeRejoin(t, e)
			a.WaitNode(t, e.Name, harness.ShowsRejoined(e, e.Member(t)))
		}
		return &removal
	}
}

func TestMemoryAfterChurn(t *testing.T) {
	a, cycles := startFive(t, harness.Full)
	idleAfter := func(n int) *samples {
		cycles(n)
		time.Sleep(idleTime)
		s := &samples{unit: "MiB"}
		for range 5 {
			time.Sleep(2 * time.Second)
			s.add(memory("Pss", family(a.PID())...))
		}
		logMemory(t, a)
		return s
	}
	before := idleAfter(3)
	compare(t, "The leader's, after 100 removals and rejoins, against before", idleAfter(100), before, 1.1)
}

func logMemory(t *testing.T, s *harness.Server) {
	for _, pid := range family(s.PID()) {
		name := strings.TrimSpace(harness.ReadFile(t, fmt.Sprintf("/proc/%d/comm", pid)))
		t.Logf("quorate: %s %.0f MiB, %.0f of them files", name, memory("Pss", pid), memory("Pss_File", pid))
	}
}

func TestManyNodes(t *testing.T) {
	a, cycles := startFive(t, harness.EtcdAndAPI)
	nodes, have := a.Kube(t).CoreV1().Nodes(), 0
	grow := func(to int) *samples {
		parallel(t, 16, to-have, func(i int) error {
			_, err := nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("worker-", have+i)}}, metav1.CreateOptions{})
			return err
		})
		have = to
		return cycles(trials)
	}
	few := grow(500)
	compare(t, "Removal with 5,000 Nodes, against 500", grow(5000), few, 1.5)

	_, password := a.ReadToken(t, harness.FileMetricsToken)
	reconciles := func() float64 {
		_, metrics, err := a.GetWith(t.Context(), "/metrics", password)
		require.NoError(t, err)
		count, err := strconv.ParseFloat(strings.Fields(harness.Grep(metrics, "quorate_etcd_member_observations_total ")[2])[1], 64)
		require.NoError(t, err)
		return count
	}
	time.Sleep(idleTime)
	first, began := reconciles(), time.Now()
	parallel(t, 4, have, func(i int) error {
		_, err := nodes.PatchStatus(t.Context(), fmt.Sprint("worker-", i), fmt.Appendf(nil,
			`{"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`, time.Now().Format(time.RFC3339)))
		return err
	})
	second := reconciles()
	time.Sleep(time.Since(began))
	busy, quiet := second-first, reconciles()-second
	report(t, row{"Reconciles during 5,000 workers' heartbeats, against as long idle", fmt.Sprint(busy), fmt.Sprint(quiet), "no more, give or take one tick", busy <= quiet+1})
}
