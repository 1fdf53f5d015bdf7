package workloads

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/pkg/kube"
)

// podsAtOnce is how many of a host's Pods are written in parallel.
const podsAtOnce = 16

// eachPod calls change for the Pods of a Node, and counts those that it has changed.
func eachPod(ctx context.Context, client kubernetes.Interface, node string, change func(*corev1.Pod) (bool, error)) (int, error) {
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return 0, err
	}
	var group errgroup.Group
	var count atomic.Int64
	group.SetLimit(podsAtOnce)
	for i := range pods.Items {
		group.Go(func() error {
			changed, err := change(&pods.Items[i])
			if changed && err == nil {
				count.Add(1)
			}
			return kube.IgnoreNotFound(err)
		})
	}
	err = group.Wait()
	return int(count.Load()), err
}

// setReady takes a Node's ready Pods out of their Services, or puts back those that it took out.
// A kubelet that is alive overwrites either with what it knows.
func setReady(ctx context.Context, client kubernetes.Interface, node string, ready bool) (int, error) {
	return eachPod(ctx, client, node, func(pod *corev1.Pod) (bool, error) {
		i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
		if i < 0 {
			return false, nil
		}
		switch c := &pod.Status.Conditions[i]; {
		case !ready && c.Status == corev1.ConditionTrue:
			c.Status, c.Reason, c.Message = corev1.ConditionFalse, ReasonSilent, "its host does not answer"
		case ready && c.Status == corev1.ConditionFalse && c.Reason == ReasonSilent:
			c.Status, c.Reason, c.Message = corev1.ConditionTrue, "", ""
		default:
			return false, nil
		}
		pod.Status.Conditions[i].LastTransitionTime = metav1.Now()
		_, err := client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		return true, err
	})
}

// replace deletes a Node's stateless Pods. Each stays, as terminating, until its kubelet confirms; its ReplicaSet makes another at once.
func replace(ctx context.Context, client kubernetes.Interface, node string) (int, error) {
	return eachPod(ctx, client, node, func(pod *corev1.Pod) (bool, error) {
		if pod.DeletionTimestamp != nil || !mayRunTwice(pod) {
			return false, nil
		}
		set, err := ownerOf(ctx, pod, "ReplicaSet", client.AppsV1().ReplicaSets(pod.Namespace).Get)
		if set == nil {
			return false, err
		}
		deployment, err := ownerOf(ctx, set, "Deployment", client.AppsV1().Deployments(pod.Namespace).Get)
		if deployment == nil || !isStateless(set, deployment) {
			return false, err
		}
		return true, client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
	})
}

// ownerOf returns the controller of an object if that is of a kind in the group apps, and otherwise nil.
func ownerOf[T metav1.Object](ctx context.Context, object metav1.Object, kind string,
	get func(context.Context, string, metav1.GetOptions) (T, error),
) (none T, err error) {
	ref := metav1.GetControllerOf(object)
	if ref == nil || ref.Kind != kind || ref.APIVersion != appsv1.SchemeGroupVersion.String() {
		return none, nil
	}
	owner, err := get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil || owner.GetUID() != ref.UID {
		return none, err
	}
	return owner, nil
}
