package agents

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/kube"
)

// drain cordons a Node and asks once for each of its Pods to go. It returns what is still in the way, or "".
// kubectl's drain would wait for the Pods, and the leader has other work.
func (u *Upgrader) drain(ctx context.Context, name string) string {
	err := u.changeNode(ctx, name, func(node *corev1.Node) bool {
		if node.Spec.Unschedulable { // by quorate, or by an operator who will want it to stay so
			return false
		}
		node.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, names.AnnotationCordoned, "true")
		return true
	})
	if err != nil {
		return fmt.Sprintf("cannot cordon it: %v", err)
	}
	pods, err := u.Kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()})
	if err != nil {
		return fmt.Sprintf("cannot list its Pods: %v", err)
	}
	evict, unowned := podsToEvict(pods.Items)
	if unowned != nil {
		return fmt.Sprintf("no controller would replace Pod %s/%s; delete it, or turn spec.agents.drain off", unowned.Namespace, unowned.Name)
	}
	var left string
	for _, pod := range evict {
		if left == "" {
			left = fmt.Sprintf("waiting for Pod %s/%s to end", pod.Namespace, pod.Name)
		}
		if pod.DeletionTimestamp != nil {
			continue
		}
		err := u.Kube.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}).
			MaxRetries(0).Do(ctx).Error() // the typed call would sit out a budget's Retry-After
		if apierrors.IsTooManyRequests(err) {
			left = fmt.Sprintf("a disruption budget keeps Pod %s/%s there", pod.Namespace, pod.Name)
		} else if kube.IgnoreNotFound(err) != nil {
			left = fmt.Sprintf("cannot evict Pod %s/%s: %v", pod.Namespace, pod.Name, err)
		}
	}
	return left
}

// podsToEvict picks as `kubectl drain --ignore-daemonsets --delete-emptydir-data` does. unowned is a Pod that would be lost.
func podsToEvict(pods []corev1.Pod) (evict []corev1.Pod, unowned *corev1.Pod) {
	for _, pod := range pods {
		_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
		switch owner := metav1.GetControllerOf(&pod); {
		case static, pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		case owner == nil && pod.DeletionTimestamp == nil:
			return nil, &pod
		case owner == nil, owner.Kind != "DaemonSet":
			evict = append(evict, pod)
		}
	}
	return evict, nil
}

// uncordon undoes what drain did to the Node.
func (u *Upgrader) uncordon(ctx context.Context, name string) error {
	return u.changeNode(ctx, name, func(node *corev1.Node) bool {
		if !metav1.HasAnnotation(node.ObjectMeta, names.AnnotationCordoned) {
			return false
		}
		node.Spec.Unschedulable = false
		delete(node.Annotations, names.AnnotationCordoned)
		return true
	})
}

func (u *Upgrader) changeNode(ctx context.Context, name string, change func(*corev1.Node) bool) error {
	node, err := u.Kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil && change(node) {
		_, err = u.Kube.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	}
	return kube.IgnoreNotFound(err)
}
