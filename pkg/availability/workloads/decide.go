// Package workloads takes a dead host's Pods out of their Services, and has its stateless Pods started elsewhere.
//
// It leaves a Node's Ready condition to Kubernetes, so the timers of all other Pods run as they would without it.
package workloads

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// ReplaceAfter is how long a host's Lease must stand still before its Pods are replaced. A kubelet renews it every 10 s.
	ReplaceAfter = 15 * time.Second
	// together is how close in time hosts must fall silent for that to have one cause.
	together = time.Minute
)

// A Stage is how much has been done about a silent host. It is the value of the Node's taint, so a new leader goes on from there.
type Stage string

// The stages.
const (
	Untouched    Stage = ""
	TrafficMoved Stage = "traffic-moved"
	PodsReplaced Stage = "pods-replaced"
)

// StageOf reads a Node's taint.
func StageOf(node *corev1.Node) Stage {
	switch i := slices.IndexFunc(node.Spec.Taints, isOurs); {
	case i < 0:
		return Untouched
	case Stage(node.Spec.Taints[i].Value) == PodsReplaced:
		return PodsReplaced
	}
	return TrafficMoved
}

func isOurs(t corev1.Taint) bool { return t.Key == names.TaintSilent }

// A Host is what the leader knows of one that runs Pods.
type Host struct {
	Node *corev1.Node
	// Finding is that of the leader's own probes.
	liveness.Finding
	// Silent is set if the observers agree.
	Silent bool
	Lease  Lease
}

// Lease is what the leader has seen of a Node's Lease since the host fell silent.
type Lease struct {
	// Still is how long it has been seen unchanged. Renewed is set if that began with a renewal.
	Still   time.Duration
	Renewed bool
}

// A Hold is why less is done about a silent host than could be.
type Hold string

// The holds, as they read in a message.
const (
	HoldRenewing    Hold = "its kubelet still renews its Lease"
	HoldMost        Hold = "most hosts that run Pods fell silent at once, so the fault may lie with the network"
	HoldSeveral     Hold = "several hosts fell silent at once, so the fault may lie with the network"
	HoldNowhere     Hold = "no other host takes Pods"
	HoldMaintenance Hold = "its Node has the annotation " + names.AnnotationMaintenance
)

// A Plan is the stage that a host should be at.
type Plan struct {
	Stage Stage
	Hold  Hold
	// Ready is set if the Pods that were marked not ready should be marked ready again. Otherwise their kubelet will.
	Ready bool
}

// Decide returns the plan for one of all the hosts.
func Decide(h Host, all []Host) Plan {
	stage, renewing := StageOf(h.Node), h.Lease.Renewed && h.Lease.Still < ReplaceAfter
	// After a short silence its Pods still run, and may be the only ones. After a long one it may have rebooted.
	brief := stage == TrafficMoved && kube.Condition(h.Node, corev1.NodeReady).Status == corev1.ConditionTrue
	switch {
	case renewing && h.Silent:
		return Plan{Hold: HoldRenewing, Ready: brief}
	case renewing, brief && h.State == hostprobe.Answering:
		return Plan{Ready: brief}
	case !h.Silent || stage == PodsReplaced:
		return Plan{Stage: stage}
	}
	switch hold := holdOf(h, all); {
	case hold == HoldMost:
		return Plan{Stage: stage, Hold: hold}
	// Traffic moves first, also for a leader that has been waiting all this time.
	case hold != "" || stage == Untouched || h.Lease.Still < ReplaceAfter:
		return Plan{Stage: TrafficMoved, Hold: hold}
	}
	return Plan{Stage: PodsReplaced}
}

// holdOf goes by the leader's own probes, as a host on which the observers have yet to agree is reason enough to wait.
func holdOf(h Host, all []Host) Hold {
	var silent, answering int
	var room bool
	for _, other := range all {
		switch {
		case other.State == hostprobe.Answering:
			answering++
			room = room || takesPods(other.Node)
		case other.State == hostprobe.Silent && other.Since.Sub(h.Since).Abs() < together:
			silent++
		}
	}
	switch {
	case silent > answering:
		return HoldMost
	case silent > 1:
		return HoldSeveral
	case !room:
		return HoldNowhere
	case h.Node.Annotations[names.AnnotationMaintenance] == "true":
		return HoldMaintenance
	}
	return ""
}

// takesPods is false of servers that are tainted to stay free of them. If only those answer, it is the control plane that may be cut off.
func takesPods(node *corev1.Node) bool {
	return !node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule })
}
