package harness

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A NodeCheck returns nil if a Node is as expected, and otherwise how it differs.
type NodeCheck func(*corev1.Node) error

func all(checks ...NodeCheck) NodeCheck {
	return func(n *corev1.Node) (err error) {
		for _, check := range checks {
			err = errors.Join(err, check(n))
		}
		return err
	}
}

func holds(entries map[string]string, key, want string) error {
	got, ok := entries[key]
	if !ok {
		return fmt.Errorf("%s is missing", key)
	}
	return Expect(got == want, "%s is %q, not %q", key, got, want)
}

// HasLabel checks a label's value.
func HasLabel(key, value string) NodeCheck {
	return func(n *corev1.Node) error { return holds(n.Labels, key, value) }
}

// HasAnnotation checks an annotation's value.
func HasAnnotation(key, value string) NodeCheck {
	return func(n *corev1.Node) error { return holds(n.Annotations, key, value) }
}

// Lacks checks that a Node has no label, annotation, finalizer or condition by these names.
func Lacks(names ...string) NodeCheck {
	return func(n *corev1.Node) (err error) {
		for _, name := range names {
			_, label := n.Labels[name]
			_, annotation := n.Annotations[name]
			present := label || annotation || slices.Contains(n.Finalizers, name) || condition(n, name) != nil
			err = errors.Join(err, Expect(!present, "%s is present", name))
		}
		return err
	}
}

func condition(n *corev1.Node, name string) *corev1.NodeCondition {
	for i, c := range n.Status.Conditions {
		if string(c.Type) == name {
			return &n.Status.Conditions[i]
		}
	}
	return nil
}

func removalIs(status corev1.ConditionStatus, reason string) NodeCheck {
	return HasCondition(ConditionRemoved, status, reason)
}

// HasCondition checks a condition's status and reason.
func HasCondition(name string, status corev1.ConditionStatus, reason string) NodeCheck {
	return func(n *corev1.Node) error {
		c := condition(n, name)
		if c == nil {
			return fmt.Errorf("%s is missing", name)
		}
		return Expect(c.Status == status && c.Reason == reason,
			"%s is %s/%s (%s), not %s/%s", name, c.Status, c.Reason, c.Message, status, reason)
	}
}

// IsReady is a NodeCheck of the Ready condition.
func IsReady(n *corev1.Node) error {
	c := condition(n, string(corev1.NodeReady))
	return Expect(c != nil && c.Status == corev1.ConditionTrue, "Ready is %v", c)
}

// Tainted checks whether a Node has a taint with this key.
func Tainted(key string, want bool) NodeCheck {
	return func(n *corev1.Node) error {
		has := slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
		return Expect(has == want, "the taints are %v", n.Spec.Taints)
	}
}

// HasFinalizer is a NodeCheck that deletion waits for the member's removal.
func HasFinalizer(n *corev1.Node) error {
	return Expect(slices.Contains(n.Finalizers, Finalizer), "the finalizers are %v", n.Finalizers)
}

// Describes checks that a Node presents m as the member of s, and shows no removal.
func Describes(s *Server, m Member) NodeCheck {
	return all(
		HasAnnotation(AnnotationMemberName, m.Name), HasAnnotation(AnnotationMemberAddress, s.IP.String()),
		HasFinalizer, Lacks(AnnotationRemovedName, AnnotationRemovedNameOriginal),
	)
}

// ShowsRemoved checks everything by which a Node says that m has been removed.
func ShowsRemoved(m Member) NodeCheck {
	return all(
		HasAnnotation(AnnotationRemovedName, m.Name), HasAnnotation(AnnotationRemovedNameOriginal, m.Name),
		Lacks(AnnotationMemberName, AnnotationMemberAddress), removalIs(corev1.ConditionTrue, ReasonRemoved),
	)
}

// ShowsRejoined checks that a Node presents the new member m, and that the old request is spent.
func ShowsRejoined(s *Server, m Member) NodeCheck {
	return all(Describes(s, m), HasAnnotation(AnnotationRemove, "false"), Lacks(ConditionRemoved))
}

// ShowsNotRemoved checks that a request waits, or was refused, for this reason.
func ShowsNotRemoved(reason string) NodeCheck {
	return all(removalIs(corev1.ConditionFalse, reason), Lacks(AnnotationRemovedName, AnnotationRemovedNameOriginal))
}
