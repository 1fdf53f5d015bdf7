//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func TestOneGiB(t *testing.T) {
	requireRoot(t)
	_, releases := harness.NextRelease(t)
	n, pods := lab.NewNetwork(t, false), shrunk(20)
	a := n.Add(t, harness.Full)
	a.Pods, a.Flags, a.Binary = true, []string{"--release-source", releases}, uncachedCopy(t, a.Binary)
	app, _ := lab.App(t, runtime.GOARCH)
	harness.WriteFile(t, a.Path("agent/images/app.tar.gz"), lab.Archive(t, appImage, app))
	limit := n.LimitMemory(t, a, 1<<30)

	ooms := func() int {
		count, err := limit.OOMs()
		assert.NoError(t, err)
		return count
	}
	read := func() footprint {
		bytes, err := limit.Anonymous()
		assert.NoError(t, err)
		return footprint{"host": float64(bytes) / (1 << 20)}
	}
	phase := func(name string, do func()) {
		defer func() { assert.Zero(t, ooms(), "OOM kills by the end of %s", name) }() // also if a kill has made it fail
		began := time.Now()
		peak := peakDuring(t, read, func() {
			do()
			harness.Eventually(t, "all Pods answer", podsAnswer(t, a, pods))
		})
		figure := fmt.Sprintf("%.0f MiB; it took %s", peak.total(), time.Since(began).Round(time.Second))
		report(t, row{what: fmt.Sprintf("A server with %d Pods in 1 GiB: peak anonymous memory in %s", pods, name), quorate: figure})
		t.Logf("after %s the host has %.0f MiB; the server and its children have %s", name, read().total(), footprintOf(a.PID()))
	}

	phase("the start", func() {
		a.Start(t)
		a.Quorate(t, "kubectl", "create", "deployment", "web", "--image", appImage, "--replicas", fmt.Sprint(pods))
	})
	programs, err := limit.Programs()
	require.NoError(t, err)
	require.GreaterOrEqual(t, programs["app"], pods, "the Pods are not under the limit: %v", programs)
	require.NotZero(t, programs["containerd"], "containerd is not under the limit: %v", programs)

	phase("an upgrade", func() {
		a.Declare(t, fmt.Sprintf(`{"version": %q}`, harness.NextVersion))
		a.WaitLog(t, "Restarting as release")
		harness.Eventually(t, "the server is upgraded", a.SpecIsMet(t))
		require.Contains(t, a.Quorate(t, "status"), "quorate "+harness.NextVersion)
	})
	phase("a restore", func() {
		kept := harness.Put(a.Kube(t))
		before := a.Revision(t)
		a.Quorate(t, "kubectl", "create", "configmap", "undone")
		a.WaitBackedUp(t, "", a.PutKey(t, "mark", ""))
		a.Stop(t)
		a.Restore(t, a.Path("server/db/snapshots"), "--cluster-reset-restore-to", before)
		a.Start(t)
		a.RequireStored(t, kept)
		require.NoError(t, a.Lacks("configmap/undone")(t.Context()))
		// The old Pods would answer even if the controllers or the kubelet did not work.
		a.Quorate(t, "kubectl", "delete", harness.Lines(a.Quorate(t, "kubectl", "get", "pods", "-o", "name"))[0])
	})

	peak, err := limit.Peak()
	require.NoError(t, err)
	report(t, row{what: "The same: the cgroup's peak, with cached files", quorate: fmt.Sprintf("%d MiB", peak>>20)})
	report(t, row{"The same: OOM kills", fmt.Sprint(ooms()), "", "none", ooms() == 0})
}

// uncachedCopy returns a copy of a program that is not in memory. A file's pages count for the cgroup that reads them first.
func uncachedCopy(t *testing.T, program string) string {
	path := filepath.Join(t.TempDir(), filepath.Base(program))
	lab.Run(t, `dd if="$1" of="$2" bs=1M conv=fsync oflag=nocache; dd if="$2" iflag=nocache count=0`, program, path)
	require.NoError(t, os.Chmod(path, 0o755))
	return path
}

// podsAnswer returns a Check that the Deployment web has so many ready Pods, and that each answers a request.
func podsAnswer(t *testing.T, s *harness.Server, want int) harness.Check {
	pods := s.Kube(t).CoreV1().Pods(metav1.NamespaceDefault)
	return func(ctx context.Context) error {
		list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: "app=web"})
		if err != nil {
			return err
		}
		ready := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !isServing(&pod) })
		if len(ready) != want {
			return fmt.Errorf("%d of %d are ready", len(ready), want)
		}
		for _, pod := range ready {
			if _, err := pods.ProxyGet("http", pod.Name, "8080", "/", nil).DoRaw(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}
