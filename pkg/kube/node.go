package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
)

// Differs reports whether change would alter node.
func Differs(node *corev1.Node, change func(*corev1.Node)) bool {
	next := node.DeepCopy()
	change(next)
	return !equality.Semantic.DeepEqual(node, next)
}

// UpdateNode applies change to a Node's metadata and status in one write, if it
// alters anything. After a conflict it applies change to the newer Node. It
// returns the Node before and after the write, or nils if there was none.
func (c *Clients) UpdateNode(ctx context.Context, node *corev1.Node, change func(*corev1.Node)) (before, after *corev1.Node, err error) {
	nodes := c.CoreV1().Nodes()
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		next := node.DeepCopy()
		if change(next); equality.Semantic.DeepEqual(node, next) {
			return nil
		}
		// The status subresource takes metadata too, so that an annotation and
		// the condition that goes with it are never seen apart.
		_, err := nodes.UpdateStatus(ctx, next, metav1.UpdateOptions{})
		if err == nil {
			before, after = node, next
		} else if apierrors.IsConflict(err) {
			newer, getErr := nodes.Get(ctx, node.Name, metav1.GetOptions{})
			if getErr != nil {
				return getErr
			}
			node = newer
		}
		return err
	})
	return before, after, IgnoreNotFound(err)
}

// IgnoreNotFound returns nil for the error of an object that is gone.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Condition returns a Node's condition, or the zero value.
func Condition(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.NodeCondition{}
}

// SetCondition sets a Node's condition. If nothing but the time differs, the Node stays as it is.
func SetCondition(node *corev1.Node, want corev1.NodeCondition) {
	old := Condition(node, want.Type)
	if old.Status == want.Status && old.Reason == want.Reason && old.Message == want.Message {
		return
	}
	want.LastHeartbeatTime = metav1.Now()
	want.LastTransitionTime = want.LastHeartbeatTime
	if old.Status == want.Status {
		want.LastTransitionTime = old.LastTransitionTime
	}
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == want.Type }); i >= 0 {
		node.Status.Conditions[i] = want
	} else {
		node.Status.Conditions = append(node.Status.Conditions, want)
	}
}

// DropCondition removes a Node's condition.
func DropCondition(node *corev1.Node, kind corev1.NodeConditionType) {
	node.Status.Conditions = slices.DeleteFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
}

// SetFinalizer adds or removes a finalizer. None can be added to a Node that is being deleted.
func SetFinalizer(node *corev1.Node, name string, present bool) {
	if !present {
		node.Finalizers = slices.DeleteFunc(node.Finalizers, func(f string) bool { return f == name })
	} else if node.DeletionTimestamp == nil && !slices.Contains(node.Finalizers, name) {
		node.Finalizers = append(node.Finalizers, name)
	}
}

// NodeEvent records a Normal Event about a Node, which need not exist.
func (c *Clients) NodeEvent(name, reason, message string) {
	ref := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name}
	if node, err := c.Nodes.Cache().Get(name); err == nil {
		ref.UID = node.UID
	}
	c.Events.Event(ref, corev1.EventTypeNormal, reason, message)
}

// AllNodes returns the Nodes in the cache, which must not be changed.
func (c *Clients) AllNodes() []*corev1.Node {
	nodes, _ := c.Nodes.Cache().List(labels.Everything()) // reading a cache does not fail
	return nodes
}
