package workloads

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/base/hostprobe"
)

// fourHosts has the first one silent for long enough, with its traffic moved.
func fourHosts() []Host {
	all := make([]Host, 4)
	for i := range all {
		node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
		node.Name = string(rune('a' + i))
		all[i] = Host{Node: node, Finding: liveness.Finding{State: hostprobe.Answering}}
	}
	all[0].State, all[0].Silent, all[0].Lease.Still = hostprobe.Silent, true, ReplaceAfter
	taint(&all[0], names.TaintSilent, TrafficMoved)
	return all
}

func taint(h *Host, key string, stage Stage) {
	h.Node.Spec.Taints = []corev1.Taint{{Key: key, Value: string(stage), Effect: corev1.TaintEffectNoSchedule}}
}

func answers(h *Host) { h.State, h.Silent = hostprobe.Answering, false }

func TestPlans(t *testing.T) {
	for name, c := range map[string]struct {
		change func(all []Host)
		want   Plan
	}{
		"dead":                {func([]Host) {}, Plan{Stage: PodsReplaced}},
		"not for long":        {func(all []Host) { all[0].Lease.Still = 14 * time.Second }, Plan{Stage: TrafficMoved}},
		"traffic goes first":  {func(all []Host) { all[0].Node.Spec.Taints = nil }, Plan{Stage: TrafficMoved}},
		"the leader is alone": {func(all []Host) { all[0].Silent, all[0].Node.Spec.Taints = false, nil }, Plan{}},
		"agreement has ended": {func(all []Host) { all[0].Silent = false }, Plan{Stage: TrafficMoved}},
		"behind a firewall":   {func(all []Host) { all[0].Lease = Lease{Still: 11 * time.Second, Renewed: true} }, Plan{Hold: HoldRenewing, Ready: true}},
		"and then dead":       {func(all []Host) { all[0].Lease.Renewed = true }, Plan{Stage: PodsReplaced}},
		"two at once":         {func(all []Host) { all[1].State = hostprobe.Silent }, Plan{Stage: TrafficMoved, Hold: HoldSeveral}},
		"one was dead before": {func(all []Host) { all[1].State, all[0].Since = hostprobe.Silent, all[1].Since.Add(together) }, Plan{Stage: PodsReplaced}},
		"in maintenance":      {func(all []Host) { all[0].Node.Annotations = map[string]string{names.AnnotationMaintenance: "true"} }, Plan{Stage: TrafficMoved, Hold: HoldMaintenance}},
		"back soon":           {func(all []Host) { answers(&all[0]) }, Plan{Ready: true}},
		"back, but not Ready": {func(all []Host) { answers(&all[0]); all[0].Node.Status.Conditions = nil }, Plan{Stage: TrafficMoved}},
		"booting":             {func(all []Host) { answers(&all[0]); taint(&all[0], names.TaintSilent, PodsReplaced) }, Plan{Stage: PodsReplaced}},
		"its kubelet is back": {func(all []Host) {
			answers(&all[0])
			taint(&all[0], names.TaintSilent, PodsReplaced)
			all[0].Lease = Lease{Renewed: true}
		}, Plan{}},
		"most at once": {func(all []Host) {
			all[0].Node.Spec.Taints, all[1].State, all[2].State = nil, hostprobe.Silent, hostprobe.Silent
		}, Plan{Hold: HoldMost}},
		"only a control plane answers": {func(all []Host) {
			taint(&all[1], names.LabelControlPlane, "")
			taint(&all[2], names.LabelControlPlane, "")
			all[3].Node.Spec.Unschedulable = true
		}, Plan{Stage: TrafficMoved, Hold: HoldNowhere}},
	} {
		all := fourHosts()
		c.change(all)
		require.Equal(t, c.want, Decide(all[0], all), name)
	}
}

func TestStatusSaysWhatWasDoneAndWhyNotMore(t *testing.T) {
	all := fourHosts()
	taint(&all[1], names.TaintSilent, TrafficMoved)
	notes := Values{
		Node:    "d",
		Nodes:   func() []*corev1.Node { return []*corev1.Node{all[1].Node, all[0].Node, all[2].Node, all[3].Node} },
		Verdict: func() liveness.Verdict { return liveness.Verdict{Silent: []string{"a", "b"}} },
		Findings: func() map[string]liveness.Finding {
			return map[string]liveness.Finding{"a": all[0].Finding, "b": all[0].Finding, "c": all[2].Finding}
		},
	}.Notes()
	require.Len(t, notes, 1)
	require.Equal(t, "Fell silent: a and b. Traffic has been moved, and no Pod: "+string(HoldSeveral)+".", notes[0].What)
}
