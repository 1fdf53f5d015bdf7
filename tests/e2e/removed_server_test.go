package e2e

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"quorate.dev/quorate/tests/harness"
)

func TestRemovedServerStaysUpAndQuietUnderMonitoring(t *testing.T) {
	t.Parallel()
	// Alone at first, a gets the active controller manager and scheduler.
	cluster := harness.Start(t, harness.Full)
	a := cluster.Servers[0]
	holders := map[string]string{}
	for _, lease := range []string{harness.ControllerManager, harness.Scheduler} {
		holders[lease] = a.WaitLeaseRenewed(t, lease)
	}
	cluster.Grow(t, harness.Full, harness.Full)
	_, b, c := cluster.Three()
	for lease, holder := range holders {
		require.Equal(t, holder, b.WaitLeaseRenewed(t, lease))
	}

	// Both of these send etcd a Status call, which makes a removed member panic.
	kube := a.Kube(t)
	scrape := func(ctx context.Context) error { return kube.RESTClient().Get().AbsPath("/metrics").Do(ctx).Error() }
	status := func(ctx context.Context) error {
		_, err := a.Etcdctl(ctx, "endpoint", "status")
		return err
	}
	require.NoError(t, errors.Join(scrape(t.Context()), status(t.Context())))
	harness.Repeat(t, 700*time.Millisecond, scrape)
	harness.Repeat(t, 200*time.Millisecond, status)

	member := a.Member(t)
	b.SetRemove(t, a.Name, "true")
	b.WaitNode(t, a.Name, harness.ShowsRemoved(member))
	rest := harness.WaitVoters(t, b, c)
	harness.RequireStaysOut(t, a)
	logged := len(a.Log())

	harness.Consistently(t, "a is up and out", time.Minute, func(ctx context.Context) error {
		return errors.Join(a.Alive(ctx), b.Lists(rest)(ctx))
	})
	since := a.Log()[logged:]
	require.LessOrEqual(t, strings.Count(since, "\n"), 20, "the log is not quiet:\n%s", since)
	harness.RequireStaysOut(t, a)
	require.NoError(t, errors.Join(scrape(t.Context()), status(t.Context())))
	require.NoError(t, a.NodeIs(t, a.Name, harness.IsReady, harness.ShowsRemoved(member))(t.Context()))
	for lease := range holders {
		a.WaitLeaseRenewed(t, lease)
	}
}

func TestClientsOfARemovedServerCarryOn(t *testing.T) {
	t.Parallel()
	a, b, c := harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdAndAPI).Three()
	member := c.Member(t)
	watcher, err := c.Kube(t).CoreV1().ConfigMaps(metav1.NamespaceDefault).Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	defer watcher.Stop()
	seen := follow(watcher)
	writer := c.StartWriter(t, 20)
	writer.WaitMore(t, 10)
	require.NotEmpty(t, seen, "the watch must work before the removal")

	c.SetRemove(t, c.Name, "true")
	harness.WaitVoters(t, a, b)
	c.WaitNode(t, c.Name, harness.ShowsRemoved(member))
	harness.RequireStaysOut(t, c)
	writer.WaitMore(t, 40)
	writes := writer.Stop()
	require.LessOrEqual(t, writes.LongestGap(), 2*time.Second, "failed writes: %v", writes.Failed())
	c.RequireStored(t, writes...)

	last := harness.Put(c.Kube(t))
	require.NoError(t, last.Err)
	for silence := time.After(harness.Deadline); ; {
		select {
		case name, open := <-seen:
			if !open || name == last.Name {
				return
			}
		case <-silence:
			t.Fatal("the watch is open and has gone silent")
		}
	}
}

// follow passes on the names of the ConfigMaps that a watch reports. It reads
// ahead, because the API server would close a watch that is not being read.
func follow(watcher watch.Interface) <-chan string {
	names := make(chan string, 1<<16)
	go func() {
		defer close(names)
		for event := range watcher.ResultChan() {
			if configMap, ok := event.Object.(*corev1.ConfigMap); ok {
				names <- configMap.Name
			}
		}
	}()
	return names
}
