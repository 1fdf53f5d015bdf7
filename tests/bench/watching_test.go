//go:build bench

package bench

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
)

// TestWatchingHosts runs a server's watcher in this process. Each host is a loopback address, so the answers' cost is counted too.
func TestWatchingHosts(t *testing.T) {
	few, many := costOfWatching(t, 100), costOfWatching(t, 1000)
	compare(t, "CPU for watching 1,000 hosts, against 100", many, few, 10)
}

func costOfWatching(t *testing.T, hosts int) *samples {
	nodes := make([]*corev1.Node, hosts)
	for i := range nodes {
		nodes[i] = &corev1.Node{}
		nodes[i].Name, nodes[i].Status.DaemonEndpoints.KubeletEndpoint.Port = fmt.Sprint("host-", i), 10250
		nodes[i].Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("127.254.%d.%d", i/250, 1+i%250)}}
	}
	watcher := liveness.NewServer(liveness.Values{
		Node: "server", Roster: func() model.Roster { return model.Roster{} }, Nodes: func() []*corev1.Node { return nodes },
		Verdict: &watched.Value[liveness.Verdict]{},
	})
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan struct{})
	defer func() { stop(); <-done }()
	go func() { defer close(done); watcher.Run(ctx) }()

	const period = 5 * time.Second
	cost := &samples{unit: "ms a second"}
	for range 3 {
		before := ownCPU(t)
		time.Sleep(period)
		cost.add(float64((ownCPU(t) - before).Milliseconds()) / period.Seconds())
	}
	require.Len(t, watcher.Findings(), hosts)
	for _, found := range watcher.Findings() {
		require.Equal(t, hostprobe.Answering, found.State)
	}
	return cost
}

func ownCPU(t *testing.T) time.Duration {
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
