//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/tests/harness"
)

// A signalCount is of the changes to something that must not change while all hosts are alive.
type signalCount struct {
	what    string
	changes atomic.Int32
}

// countChanges counts how often what an object shows has changed. It shows "" if it is absent, or of no interest.
func countChanges[T metav1.Object](t *testing.T, what string, informer cache.SharedIndexInformer, shows func(T) string) *signalCount {
	c := &signalCount{what: what}
	show := func(object any) string {
		if gone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = gone.Obj
		}
		if typed, ok := object.(T); ok {
			return shows(typed)
		}
		return ""
	}
	note := func(before, after any) {
		if from, to := show(before), show(after); from != to {
			c.changes.Add(1)
			t.Logf("%s %s: %q became %q", time.Now().Format("15:04:05.000"), what, from, to)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, wasThere bool) {
			if !wasThere {
				note(nil, object)
			}
		},
		UpdateFunc: note,
		DeleteFunc: func(object any) { note(object, nil) },
	})
	require.NoError(t, err)
	return c
}

func only(of bool, shown ...any) string {
	if !of {
		return ""
	}
	return fmt.Sprintf("%v", shown)
}

func readyEndpoints(slice *discoveryv1.EndpointSlice) (addresses []string) {
	for _, e := range slice.Endpoints {
		if e.Conditions.Ready == nil || *e.Conditions.Ready {
			addresses = append(addresses, e.Addresses...)
		}
	}
	return slices.Sorted(slices.Values(addresses))
}

func (s *site) countSignals(t *testing.T) []*signalCount {
	core, endpoints := s.seen.Core().V1(), s.seen.Discovery().V1().EndpointSlices().Informer()
	defer s.sync(t)
	return []*signalCount{
		countChanges(t, "changes of Nodes' taints", core.Nodes().Informer(), func(n *corev1.Node) string { return only(len(n.Spec.Taints) > 0, n.Name, n.Spec.Taints) }),
		countChanges(t, "Events about silent hosts", core.Events().Informer(), func(e *corev1.Event) string {
			return only(e.Reason == harness.ReasonHostSilent || e.Reason == harness.ReasonPodsReplaced, e.Message, e.Count)
		}),
		countChanges(t, "changes of the active controller manager or scheduler", s.seen.Coordination().V1().Leases().Informer(), func(l *coordinationv1.Lease) string {
			return only(slices.Contains(controllers, l.Name), l.Name, holderOf(l))
		}),
		countChanges(t, "changes of the `kubernetes` Service's endpoints", endpoints, func(e *discoveryv1.EndpointSlice) string {
			return only(e.Name == "kubernetes", readyEndpoints(e))
		}),
		countChanges(t, "changes of a Service's endpoints", endpoints, func(e *discoveryv1.EndpointSlice) string {
			return only(e.Labels[discoveryv1.LabelServiceName] == "web", readyEndpoints(e))
		}),
		countChanges(t, "changes of a LoadBalancer's addresses", core.Services().Informer(), func(v *corev1.Service) string {
			return only(v.Name == "web", v.Status.LoadBalancer.String())
		}),
		countChanges(t, "Pods made or deleted", core.Pods().Informer(), func(p *corev1.Pod) string { return only(p.DeletionTimestamp == nil, p.Name) }),
	}
}

// countFalseAlarms keeps all hosts alive, under a condition that begin sets up. DURATION sets for how long.
func countFalseAlarms(t *testing.T, condition string, begin func(*site)) {
	period, err := time.ParseDuration(cmp.Or(os.Getenv("DURATION"), "30m"))
	require.NoError(t, err)
	s := startSite(t, sideQuorate)
	time.Sleep(idleTime)
	counts := s.countSignals(t)
	begin(s)
	writer := s.via.StartWriter(t, 10)
	time.Sleep(period)
	for _, c := range counts {
		report(t, row{fmt.Sprintf("In %s %s: %s", period, condition, c.what), fmt.Sprint(c.changes.Load()), "", "none", c.changes.Load() == 0})
	}
	report(t, row{what: "The same: failed writes", quorate: failures(writer.Stop())})
}

func TestFalseAlarmsUnderSaturation(t *testing.T) {
	countFalseAlarms(t, "with all cores saturated", func(s *site) {
		// On the hosts, or their cgroups would shield them.
		for i := range 4 * runtime.NumCPU() {
			s.Servers[i%len(s.Servers)].Background(t, "sh", "-c", "while :; do :; done")
		}
	})
}

func TestFalseAlarmsOnLongLinks(t *testing.T) {
	countFalseAlarms(t, "at 100 ms round trip with 1% loss", func(s *site) { spread(t, s.Network, 100*time.Millisecond, 0.01) })
}
