//go:build bench

package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
)

// TRIALS replaces both counts.
var trials, manyTrials = countOr(7), countOr(20)

func countOr(fallback int) int {
	n, _ := strconv.Atoi(os.Getenv("TRIALS"))
	return cmp.Or(n, fallback)
}

const (
	writesPerSecond = 100
	// linkAge is how long etcd wants its voters to have been connected before it removes one of three.
	linkAge = 5200 * time.Millisecond
)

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

// timeRejoin returns the time from starting a removed server until it votes.
func timeRejoin(t *testing.T, s *harness.Server) time.Duration {
	t.Helper()
	s.WaitLog(t, harness.LogRemoved)
	s.Stop(t)
	syscall.Sync() // or the trial would pay for what was written before it
	began := time.Now()
	s.Launch(t)
	return timeUntil(t, began, "it votes", func(ctx context.Context) error {
		if s.Notified("READY") != "1" {
			return errors.New(s.Notified("STATUS"))
		}
		return serves(s)(ctx)
	})
}

// underWrites runs remove while a client writes steadily, and returns that client's record.
func underWrites(t *testing.T, via *harness.Server, remove func()) harness.Writes {
	writer := via.StartWriter(t, writesPerSecond)
	writer.WaitMore(t, writesPerSecond/2)
	remove()
	writer.WaitMore(t, 2*writesPerSecond) // long enough to span an election
	record := writer.Stop()
	via.RequireStored(t, record...)
	return record
}

func failures(ws harness.Writes) string { return fmt.Sprintf("%d of %d", len(ws.Failed()), len(ws)) }

func TestRemovalAndRejoin(t *testing.T) {
	cluster := harness.Start(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	via, b, c := cluster.Three()
	var annotation, floor, gap, stockGap, slowest, rejoin, stockRejoin samples
	var writes, stockWrites harness.Writes
	joined := time.Now()
	settle := func(leader *harness.Server, busy time.Duration) {
		leader.MakeLeader(t)
		time.Sleep(time.Until(joined.Add(linkAge - busy)))
	}
	for i := range trials + manyTrials {
		if i < trials {
			settle(b, 0)
			annotation.addTime(timeRemoval(t, via, c))
			timeRejoin(t, c)
		} else {
			settle(c, 400*time.Millisecond)
			record := underWrites(t, via, func() { timeRemoval(t, via, c) })
			gap.addTime(record.LongestGap())
			slowest.addTime(record.Slowest())
			writes = append(writes, record...)
			rejoin.addTime(timeRejoin(t, c))
		}
		joined = time.Now()
		via.WaitNode(t, c.Name, harness.ShowsRejoined(c, c.Member(t)))
	}

	base := replace(t, cluster)
	etcd, kube := via.Etcd(t), via.Kube(t)
	_, err := kube.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.Name}}, metav1.CreateOptions{})
	require.NoError(t, err)
	update := func() {
		change := harness.Metadata{Annotations: map[string]*string{"at": new(time.Now().String())}}
		require.NoError(t, change.Apply(t.Context(), kube, c.Name, metav1.PatchOptions{}))
	}
	update()
	for i := range 2 * trials {
		joined = time.Now()
		member := c.Member(t)
		if i < trials {
			settle(b, 0)
			start := time.Now()
			update()
			base.remove(etcd, member)
			update()
			floor.addTime(time.Since(start))
		} else {
			settle(c, 400*time.Millisecond)
			record := underWrites(t, via, func() { base.remove(etcd, member) })
			stockGap.addTime(record.LongestGap())
			stockWrites = append(stockWrites, record...)
		}
		stockRejoin.addTime(base.rejoin(etcd, c))
	}

	compare(t, "Annotation to `removed-node-name`, against two Node updates and a MemberRemove", &annotation, &floor, 1.5)
	compare(t, "Removing the leader under 100 writes/s: longest gap", &gap, &stockGap, 0.1)
	report(t, row{"The same: failed writes", failures(writes), failures(stockWrites), "none", len(writes.Failed()) == 0})
	report(t, row{"The same: slowest write", slowest.String(), fmt.Sprint(stockWrites.Slowest().Round(time.Millisecond)), "under 250 ms", slowest.worst() < 250})
	report(t, row{"Restart to voter, small database", rejoin.String(), stockRejoin.String(), "all under 2 s", rejoin.worst() < 2000})
	require.Empty(t, writes.Failed())
}

func TestRejoinWithALargeDatabase(t *testing.T) {
	cluster := harness.New(t)
	cluster.Flags = []string{"--etcd-disable-snapshots"} // the baseline writes no backups either
	cluster.Grow(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
	a, _, c := cluster.Three()
	// Enough entries for the leader to have cut its log, so that it sends its database.
	fill := func() *clientv3.Client {
		a.MakeLeader(t)
		etcd, value := a.Etcd(t), make([]byte, 100<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(value)
		parallel(t, 8, 10500, func(i int) error {
			_, err := etcd.Put(t.Context(), fmt.Sprint("key/", i), string(value))
			return err
		})
		return etcd
	}
	var own, stock samples
	fill()
	for range 3 {
		a.Quorate(t, "member", "remove", c.Name)
		own.addTime(timeRejoin(t, c))
	}
	base := replace(t, cluster)
	etcd := fill()
	for range 3 {
		time.Sleep(linkAge)
		base.remove(etcd, c.Member(t))
		stock.addTime(base.rejoin(etcd, c))
	}
	compare(t, "Restart to voter, 1 GiB database", &own, &stock, 1.2)
}

// parallel calls do for each number below n.
func parallel(t *testing.T, workers, n int, do func(int) error) {
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for i := w; i < n && errs[w] == nil; i += workers {
				errs[w] = do(i)
			}
		})
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
}
