//go:build bench

package bench

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/tests/harness"
)

const (
	// costPeriod holds one round of reading the kubelets' metrics.
	costPeriod = 15 * time.Second
	// clientRate is the writes a second of the client that is timed. A phase has phaseWrites or more.
	clientRate, phaseWrites = 25, 400
	// listPause is the time between two lists of all Pods.
	listPause = 2 * time.Second
)

func TestLargeCluster(t *testing.T) {
	f := startFleet(t)
	f.grow(t, max(1, largeFleet/10))
	tenth := f.nodes
	fewCPU, fewMemory := f.cost(t)
	f.grow(t, largeFleet)
	cpu, held := f.cost(t)
	growth := float64(f.nodes) / float64(tenth)
	compare(t, fmt.Sprintf("%s, against a tenth: CPU of the three servers' own processes", f), cpu, fewCPU, growth)
	compare(t, "The same: their anonymous memory", held, fewMemory, growth)

	f.underLoad(t, "at rest", func() {})
	f.underLoad(t, "during a snapshot", func() { t.Log(f.a.Quorate(t, "etcd-snapshot", "save")) })
	f.c.MakeLeader(t)
	f.underLoad(t, "during the leader's removal", func() { t.Log("the removal took", timeRemoval(t, f.a, f.c)) })
	harness.WaitVoters(t, f.a, f.b)
	require.NoError(t, f.nodesAreWell(t.Context()))
}

// cost returns what the servers use without their children, while only the kubelets write.
func (f *fleet) cost(t *testing.T) (cpu, held *samples) {
	cpu, held = &samples{unit: "ms a second"}, &samples{unit: "MiB"}
	servers := []int{f.a.PID(), f.b.PID(), f.c.PID()}
	time.Sleep(costPeriod) // in which the servers connect to the new kubelets
	for range 2 {
		began, before := time.Now(), cpuTime(t, servers)
		time.Sleep(costPeriod)
		cpu.add(float64((cpuTime(t, servers) - before).Milliseconds()) / time.Since(began).Seconds())
		held.add(memory("Anonymous", servers...))
	}
	for _, s := range f.Servers {
		t.Logf("%s, server %s: %s", f, s.Name, footprintOf(s.PID()))
	}
	return cpu, held
}

// underLoad reports how long writes through one server and lists through another take, around an action.
func (f *fleet) underLoad(t *testing.T, when string, act func()) {
	var lists samples
	pods, listed := f.b.Kube(t).CoreV1().Pods(""), make(chan error, 1)
	listing, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		var failures error
		for pause := time.Duration(0); watched.Pause(listing, pause, nil); pause = listPause {
			began := time.Now()
			list, err := pods.List(t.Context(), metav1.ListOptions{})
			lists.addTime(time.Since(began))
			failures = errors.Join(failures, err, harness.Expect(len(list.Items) >= f.pods(), "%d Pods of %d", len(list.Items), f.pods()))
		}
		listed <- failures
	}()
	writer := f.a.StartWriter(t, clientRate)
	writer.WaitMore(t, phaseWrites/8)
	act()
	writer.WaitMore(t, phaseWrites*7/8)
	stop()
	writes := writer.Stop()
	require.NoError(t, <-listed)
	require.Empty(t, writes.Failed())
	f.b.RequireStored(t, writes...)

	slow := p99(writes)
	figure := fmt.Sprintf("%d ms; the slowest of %d took %d ms", slow.Milliseconds(), len(writes), writes.Slowest().Milliseconds())
	report(t, row{fmt.Sprintf("%s, %s: 99th percentile of writes", f, when), figure, "", "within 1 s", slow <= time.Second})
	report(t, row{"The same: a list of all Pods", lists.String(), "", "all within 30 s", lists.worst() <= 30_000})
}
