package coredns

import (
	"encoding/json"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// fieldManager is the name under which every release has made the Deployment.
const fieldManager = "quorate"

// A move is the next step towards DNS on two hosts. The zero value is none.
type move struct {
	// scaleTo is a new replica count.
	scaleTo int32
	// evict is a Pod that should start again on another host.
	evict *corev1.Pod
	// spread is set if Pods are ready on two hosts or more.
	spread bool
}

// decide takes the Deployment, the Pods that have its label, and all Nodes.
//
// The Pods only prefer different hosts. A rule would leave some Pending: in a drain, in a rolling update, or with more replicas than hosts.
func decide(d *appsv1.Deployment, pods []*corev1.Pod, nodes []*corev1.Node) (m move) {
	if d.Spec.Replicas == nil || d.DeletionTimestamp != nil {
		return m
	}
	pods = slices.DeleteFunc(slices.Clone(pods), func(p *corev1.Pod) bool { return !isActivePodOf(d, p) })
	var serving []string
	for _, pod := range pods {
		if isReady(pod) && !slices.Contains(serving, pod.Spec.NodeName) {
			serving = append(serving, pod.Spec.NodeName)
		}
	}
	m.spread = len(serving) > 1
	replicas := *d.Spec.Replicas
	settled := len(pods) == int(replicas) && d.Status.ObservedGeneration == d.Generation && d.Status.UpdatedReplicas == replicas
	hosts := hostsFor(d.Spec.Template.Spec, nodes, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute)

	switch {
	case replicas == 1 && len(hosts) > 1 && !isScaledByOthers(d):
		m.scaleTo = 2
	case replicas == 2 && len(hosts) == 1 && !isScaledByOthers(d):
		// While one is on a host that is dead or being drained, Kubernetes might delete the other.
		if settled && !slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return p.Spec.NodeName != "" && p.Spec.NodeName != hosts[0] }) {
			m.scaleTo = 1
		}
	case replicas > 1 && settled && len(serving) == 1 && !slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return !isReady(p) }):
		// The scheduler would sooner double up than use a host that Pods should avoid.
		inviting := hostsFor(d.Spec.Template.Spec, nodes, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule)
		if slices.ContainsFunc(inviting, func(host string) bool { return host != serving[0] }) {
			m.evict = slices.MaxFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		}
	}
	return m
}

func isActivePodOf(d *appsv1.Deployment, pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Name == d.Name+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] &&
		pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// hostsFor returns the Nodes that would take a new Pod, given the effects of taints that keep it off.
func hostsFor(spec corev1.PodSpec, nodes []*corev1.Node, effects ...corev1.TaintEffect) (hosts []string) {
	affinity := nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity)
	counts := func(t *corev1.Taint) bool { return slices.Contains(effects, t.Effect) }
	for _, node := range nodes {
		ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		_, tainted := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, spec.Tolerations, counts, false)
		if selected, _ := affinity.Match(node); selected && ready && !tainted && !node.Spec.Unschedulable && node.DeletionTimestamp == nil {
			hosts = append(hosts, node.Name)
		}
	}
	return hosts
}

// isScaledByOthers goes by the API server's record of who last changed the count. `quorate kubectl scale` may bear
// quorate's name, but it uses the scale subresource.
func isScaledByOthers(d *appsv1.Deployment) bool {
	return slices.ContainsFunc(d.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		var fields struct {
			Spec struct {
				Replicas *struct{} `json:"f:replicas"`
			} `json:"f:spec"`
		}
		if entry.FieldsV1 == nil || entry.Manager == fieldManager && entry.Subresource == "" {
			return false
		}
		return json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil || fields.Spec.Replicas != nil
	})
}
