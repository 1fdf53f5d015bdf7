package workloads

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

type owned struct {
	pod        corev1.Pod
	set        appsv1.ReplicaSet
	deployment appsv1.Deployment
}

func unreachable(seconds int64) []corev1.Toleration {
	return []corev1.Toleration{{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: &seconds}}
}

func newOwned() *owned {
	o := &owned{}
	o.deployment.ObjectMeta = metav1.ObjectMeta{Name: "web", UID: "deployment"}
	o.deployment.Spec.Strategy.Type = appsv1.RollingUpdateDeploymentStrategyType
	o.set.ObjectMeta = metav1.ObjectMeta{Name: "web-1", UID: "set", OwnerReferences: ownedBy(&o.deployment, "Deployment")}
	o.pod.ObjectMeta = metav1.ObjectMeta{Name: "web-1-a", OwnerReferences: ownedBy(&o.set, "ReplicaSet")}
	o.pod.Spec.Tolerations = unreachable(300)
	for _, source := range []corev1.VolumeSource{
		{ConfigMap: &corev1.ConfigMapVolumeSource{}}, {Secret: &corev1.SecretVolumeSource{}}, {Projected: &corev1.ProjectedVolumeSource{}},
		{DownwardAPI: &corev1.DownwardAPIVolumeSource{}}, {EmptyDir: &corev1.EmptyDirVolumeSource{}},
	} {
		o.mount(source)
	}
	return o
}

func (o *owned) mount(source corev1.VolumeSource) {
	o.pod.Spec.Volumes = append(o.pod.Spec.Volumes, corev1.Volume{VolumeSource: source})
}

func ownedBy(owner metav1.Object, kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind(kind))}
}

func (o *owned) isReplaced(t *testing.T) bool {
	client := fake.NewClientset(&o.pod, &o.set, &o.deployment)
	count, err := replace(t.Context(), client, "a")
	require.NoError(t, err)
	left, err := client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, left.Items, 1-count)
	return count == 1
}

func TestOnlyStatelessPodsAreReplaced(t *testing.T) {
	require.True(t, newOwned().isReplaced(t))
	for name, change := range map[string]func(*owned){
		"a claim": func(o *owned) {
			o.mount(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}})
		},
		"a hostPath":                  func(o *owned) { o.mount(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{}}) },
		"an NFS share":                func(o *owned) { o.mount(corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{}}) },
		"no owner":                    func(o *owned) { o.pod.OwnerReferences = nil },
		"a StatefulSet":               func(o *owned) { o.pod.OwnerReferences[0].Kind = "StatefulSet" },
		"a ReplicaSet alone":          func(o *owned) { o.set.OwnerReferences = nil },
		"another group's Deployment":  func(o *owned) { o.set.OwnerReferences[0].APIVersion = "example.com/v1" },
		"an owner that is gone":       func(o *owned) { o.deployment.Name = "other" },
		"an owner that was made anew": func(o *owned) { o.deployment.UID = "other" },
		"Recreate":                    func(o *owned) { o.deployment.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType },
		"the template's toleration":   func(o *owned) { o.set.Spec.Template.Spec.Tolerations = unreachable(300) },
		"a toleration of everything": func(o *owned) {
			o.deployment.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: "Exists"}}
		},
		"another default toleration":   func(o *owned) { o.pod.Spec.Tolerations = unreachable(3600) },
		"a template that names a host": func(o *owned) { o.set.Spec.Template.Spec.NodeName = "a" },
	} {
		o := newOwned()
		change(o)
		require.False(t, o.isReplaced(t), name)
	}
}

func TestOnlyMarkedPodsAreMadeReadyAgain(t *testing.T) {
	pod := func(name string, status corev1.ConditionStatus) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: status}}}}
	}
	client := fake.NewClientset(pod("serving", corev1.ConditionTrue), pod("failing", corev1.ConditionFalse), &corev1.Pod{})
	for ready, want := range []corev1.ConditionStatus{corev1.ConditionFalse, corev1.ConditionTrue} {
		count, err := setReady(t.Context(), client, "a", ready == 1)
		require.NoError(t, err)
		require.Equal(t, 1, count)
		now, err := client.CoreV1().Pods("").Get(t.Context(), "serving", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, want, now.Status.Conditions[0].Status)
	}
}
