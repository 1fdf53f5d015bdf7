package workloads

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// defaultTolerationSeconds is what Kubernetes gives a Pod that says nothing of unreachable Nodes.
const defaultTolerationSeconds = 300

// mayRunTwice reports whether a Pod, by itself, keeps nothing that a second copy could damage, and leaves its eviction to the defaults.
func mayRunTwice(pod *corev1.Pod) bool {
	return !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.DownwardAPI == nil && v.EmptyDir == nil
	}) && !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		// Another time comes from the API server's flags or from a webhook, and so is someone's wish.
		return toleratesUnreachable(t) && (t.TolerationSeconds == nil || *t.TolerationSeconds != defaultTolerationSeconds)
	})
}

// isStateless reports whether the owners of such a Pod run two at a time anyway, and would start it elsewhere.
func isStateless(set *appsv1.ReplicaSet, deployment *appsv1.Deployment) bool {
	return deployment.Spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType &&
		!slices.ContainsFunc([]corev1.PodSpec{set.Spec.Template.Spec, deployment.Spec.Template.Spec}, func(spec corev1.PodSpec) bool {
			return spec.NodeName != "" || slices.ContainsFunc(spec.Tolerations, toleratesUnreachable)
		})
}

func toleratesUnreachable(t corev1.Toleration) bool {
	return t.ToleratesTaint(klog.Logger{}, &corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute}, false)
}
