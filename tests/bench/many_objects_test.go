//go:build bench

package bench

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
)

const manyLabel = "many"

// The phases of a trial with many objects. A restart's memory may go on rising once the API is ready.
const (
	phaseStart       = "until the API is ready"
	phaseControllers = "until the controllers are quiet"
	phaseList        = "a full list"
	phaseSnapshot    = "a snapshot"
)

// manyObjects is a stopped server with many objects, and its figures.
type manyObjects struct {
	name   string
	server *harness.Server
	kube   *kubernetes.Clientset
	ready  harness.Check
	count  int

	restart, list, snapshot, rest, worst samples
	peaks                                map[string]*samples
}

func TestManyObjects(t *testing.T) {
	// Each binary writes its own data dir, or this build's first start would be an upgrade.
	count, a, released := shrunk(100_000), harness.New(t).Add(t, harness.Full), harness.New(t).Add(t, harness.Full)
	released.Binary = releasedBinary(t)
	own, base := newManyObjects(t, "this build", a, count), newManyObjects(t, "the last release", released, count)
	for range countOr(1) {
		own.trial(t)
		base.trial(t)
	}
	size := humanize.Comma(int64(count)) + " objects, against the last release: "
	compare(t, size+"peak anonymous memory", &own.worst, &base.worst, 0.5)
	show := func(what string, own, base *samples) {
		report(t, row{what: "The same: " + what, quorate: own.String(), baseline: base.String()})
	}
	for _, phase := range []string{phaseStart, phaseControllers, phaseList, phaseSnapshot} {
		show("the peak, "+phase, own.peaks[phase], base.peaks[phase])
	}
	show("at rest", &own.rest, &base.rest)
	show("restart to API ready", &own.restart, &base.restart)
	show("time of a full list", &own.list, &base.list)
	show("time of a snapshot", &own.snapshot, &base.snapshot)
}

func newManyObjects(t *testing.T, name string, a *harness.Server, count int) *manyObjects {
	a.Start(t)
	a.WaitServing(t)
	a.WaitLeaseRenewed(t, harness.ControllerManager)
	m := &manyObjects{name: name, server: a, kube: a.Kube(t), ready: apiReady(t, a), count: count, rest: samples{unit: "MiB"}, worst: samples{unit: "MiB"}, peaks: map[string]*samples{}}
	model, err := m.kube.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "model", Labels: map[string]string{manyLabel: "true"}}, BinaryData: map[string][]byte{"data": change(0).Value},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	a.Stop(t)

	a.Role = harness.EtcdOnly // so that nothing watches
	a.Start(t)
	storeCopies(t, a, "configmaps", model, 1, count, func(i int, c *corev1.ConfigMap) { c.BinaryData["data"] = change(int64(i)).Value })
	a.Quorate(t, "etcd-snapshot", "save") // so that the restart has no backup to catch up on
	a.Stop(t)
	a.Role = harness.Full
	return m
}

func (m *manyObjects) trial(t *testing.T) {
	a := m.server
	syscall.Sync() // or the trial would pay for what was written before it
	began := time.Now()
	a.Launch(t)
	pid, worst := a.PID(), 0.0
	phase := func(name string, do func()) {
		peak := peakDuring(t, func() footprint { return footprintOf(pid) }, do)
		t.Logf("%s, %s: a peak of %s", m.name, name, peak)
		if m.peaks[name] == nil {
			m.peaks[name] = &samples{unit: "MiB"}
		}
		m.peaks[name].add(peak.total())
		worst = max(worst, peak.total())
	}

	phase(phaseStart, func() { m.restart.addTime(timeUntil(t, began, "the API is ready", m.ready)) })
	phase(phaseControllers, func() {
		a.WaitLeaseRenewed(t, harness.ControllerManager)
		timeUntil(t, began, "the server is quiet", isQuiet(t, a))
		time.Sleep(idleTime)
	})
	rest := footprintOf(pid)
	t.Logf("%s, at rest: %s", m.name, rest)
	m.rest.add(rest.total())
	phase(phaseList, func() {
		began := time.Now()
		list, err := m.kube.CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{LabelSelector: manyLabel})
		m.list.addTime(time.Since(began))
		require.NoError(t, err)
		require.Equal(t, m.count, len(list.Items), "objects are lost")
	})
	phase(phaseSnapshot, func() {
		began := time.Now()
		a.Quorate(t, "etcd-snapshot", "save")
		m.snapshot.addTime(time.Since(began))
	})
	m.worst.add(worst)
	a.Stop(t)
}

// isQuiet returns a Check that a server and its children use less than a fifth of a core for three seconds.
func isQuiet(t *testing.T, s *harness.Server) harness.Check {
	const period = 3 * time.Second
	return func(context.Context) error {
		pids := []int{s.PID()}
		for _, name := range []string{harness.APIServer, harness.ControllerManager, harness.Scheduler} {
			pids = append(pids, s.WaitChild(t, name).PID)
		}
		before := cpuTime(t, pids)
		time.Sleep(period)
		if used := cpuTime(t, pids) - before; used >= period/5 {
			return fmt.Errorf("%s of CPU in %s", used, period)
		}
		return nil
	}
}
