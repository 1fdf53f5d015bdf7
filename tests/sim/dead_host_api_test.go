package sim

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

// objects are what Kubernetes holds about one host: its Node, its Lease and one stateless Pod, all of the same name.
type objects struct {
	node    *corev1.Node
	pod     *corev1.Pod
	renewed time.Time
}

func ownedByA(kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: "web", Controller: new(true)}}
}

func newObjects(name string) objects {
	o := objects{node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, pod: newPod(name)}
	o.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	return o
}

func newPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: ownedByA("ReplicaSet")},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

func (o *objects) serves() bool { return o.pod.Status.Conditions[0].Status == corev1.ConditionTrue }

// runKubelet renews the Lease, and reports a Pod that runs.
func (o *objects) runKubelet() {
	if time.Since(o.renewed) >= 10*time.Second {
		o.renewed, o.pod = time.Now(), newPod(o.pod.Name)
	}
}

func (s *site) nodes() (nodes []*corev1.Node) {
	for _, m := range s.machines {
		nodes = append(nodes, m.node)
	}
	return nodes
}

func (s *site) machine(name string) *machine {
	return s.machines[slices.IndexFunc(s.machines, func(m *machine) bool { return m.name == name })]
}

// api serves one leader, until ctx ends. It checks the promises before each write.
func (s *site) api(ctx context.Context) kubernetes.Interface {
	client := &fake.Clientset{}
	client.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if ctx.Err() != nil || s.leader == nil {
			return true, nil, context.Canceled
		}
		return true, s.answer(action), nil
	})
	return client
}

func (s *site) answer(action clienttesting.Action) runtime.Object {
	switch a := action.(type) {
	case clienttesting.ListActionImpl:
		name, _ := a.GetListRestrictions().Fields.RequiresExactMatch("spec.nodeName")
		return &corev1.PodList{Items: []corev1.Pod{*s.machine(name).pod.DeepCopy()}}
	case clienttesting.DeleteActionImpl:
		s.beforeDeleting(s.machine(a.Name))
		s.machine(a.Name).pod.DeletionTimestamp = new(metav1.Now())
	case clienttesting.UpdateActionImpl:
		switch object := a.Object.DeepCopyObject().(type) {
		case *corev1.Pod:
			s.machine(object.Name).pod = object
		case *corev1.Node:
			m := s.machine(object.Name)
			if len(object.Spec.Taints) > len(m.node.Spec.Taints) {
				s.beforeMarking(m)
			}
			m.node = object
		}
		return a.Object
	case clienttesting.GetActionImpl:
		switch a.Resource.Resource {
		case "nodes":
			return s.machine(a.Name).node.DeepCopy()
		case "leases":
			return &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: s.machine(a.Name).renewed}}}
		case "replicasets":
			return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{OwnerReferences: ownedByA("Deployment")}}
		case "deployments":
			return &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Strategy: appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType}}}
		}
	}
	return nil
}
