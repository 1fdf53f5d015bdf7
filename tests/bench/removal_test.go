//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
)

const (
	trials          = 7
	writesPerSecond = 100

	reportAim = 100 * time.Millisecond
	writeAim  = 250 * time.Millisecond
)

func TestRemoval(t *testing.T) {
	cluster := harness.Start(t, harness.Full, harness.Full, harness.Full)
	via, b, c := cluster.Three()
	var follower, leader, slowest samples
	var writes harness.Writes

	// trial has remove take out a member of three settled voters, and then brings it back.
	trial := func(t *testing.T, leads, goes *harness.Server, remove func()) {
		members := harness.WaitVoters(t, via, b, c)
		leads.MakeLeader(t)
		harness.Consistently(t, "the voters settle", harness.SettleTime, via.Lists(members))
		remove()
		harness.WaitVoters(t, cluster.Except(goes)...)
		goes.Restart(t)
		via.WaitNode(t, goes.Name, harness.ShowsRejoined(goes, goes.Member(t)))
	}

	harness.Step(t, "a follower", func(t *testing.T) {
		for range trials {
			trial(t, b, c, func() { follower = append(follower, timeRemoval(t, via, c)) })
		}
	})
	harness.Step(t, "the leader under writes", func(t *testing.T) {
		for range trials {
			trial(t, c, c, func() {
				writer := via.StartWriter(t, writesPerSecond)
				writer.WaitMore(t, writesPerSecond)
				leader = append(leader, timeRemoval(t, via, c))
				// Long enough to span an election, should the hand-over have failed.
				writer.WaitMore(t, 3*writesPerSecond)
				record := writer.Stop()
				via.RequireStored(t, record...)
				slowest, writes = append(slowest, record.Slowest()), append(writes, record...)
			})
		}
	})

	failed := writes.Failed()
	fmt.Printf("\nThree servers on one host with %d cores, %d trials each\n", runtime.NumCPU(), trials)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	row := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) }
	row("\tmedian\tworst\taim")
	row("annotation to removed-node-name, a follower\t%s\tmedian under %s: %s", follower, reportAim, verdict(follower.median() < reportAim))
	row("the same, the leader under %d writes/s\t%s\t", writesPerSecond, leader)
	row("slowest write while the leader goes\t%s\tnone over %s: %s", slowest, writeAim, verdict(slices.Max(slowest) <= writeAim))
	row("failed writes while the leader goes\t\t%d of %d\tnone: %s", len(failed), len(writes), verdict(len(failed) == 0))
	require.NoError(t, table.Flush())
	assert.Empty(t, failed[:min(len(failed), 5)], "%d writes failed; these were the first", len(failed))
}

// timeRemoval returns the time from sending the annotation until a watch shows removed-node-name.
func timeRemoval(t *testing.T, via, s *harness.Server) time.Duration {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Deadline)
	defer cancel()
	kube, member := via.Kube(t), s.Member(t)
	watcher, err := kube.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + s.Name})
	require.NoError(t, err)
	defer watcher.Stop()
	<-watcher.ResultChan() // the Node as it is, so setting up the watch is not timed

	request := harness.Metadata{Annotations: map[string]*string{harness.AnnotationRemove: new("true")}}
	start := time.Now()
	require.NoError(t, request.Apply(ctx, kube, s.Name, metav1.PatchOptions{}))
	for event := range watcher.ResultChan() {
		if node, ok := event.Object.(*corev1.Node); ok && node.Annotations[harness.AnnotationRemovedName] == member.Name {
			return time.Since(start)
		}
	}
	t.Fatalf("the watch ended before Node %s showed the removal", s.Name)
	return 0
}

// samples holds one time for each trial.
type samples []time.Duration

func (s samples) median() time.Duration { return slices.Sorted(slices.Values(s))[len(s)/2] }

// String gives the median and the worst, as two cells.
func (s samples) String() string {
	return fmt.Sprintf("%s\t%s", s.median().Round(time.Millisecond), slices.Max(s).Round(time.Millisecond))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}
