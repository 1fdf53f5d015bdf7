package kube

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
)

// HasTaint reports whether a Node has a taint with a key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// SetTaint adds, changes or removes the Node's taint with a key, going by a fresh read. It returns the taint with the time at which it was first added.
func SetTaint(ctx context.Context, client kubernetes.Interface, name string, taint corev1.Taint, present bool) (_ corev1.Taint, changed bool, err error) {
	sameKey := func(t corev1.Taint) bool { return t.Key == taint.Key }
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var old corev1.Taint
		i := slices.IndexFunc(node.Spec.Taints, sameKey)
		if i >= 0 {
			old = node.Spec.Taints[i]
		}
		taint.TimeAdded = cmp.Or(old.TimeAdded, new(metav1.Now()))
		if present == (i >= 0) && (!present || old.Value == taint.Value) {
			return nil
		}
		if node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, sameKey); present {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
		_, err = client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		changed = err == nil
		return err
	})
	return taint, changed, err
}
