package coredns

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// deployed returns the real Deployment, at rest, with a count that a manager has set.
func deployed(t *testing.T, replicas int32, manager string) *appsv1.Deployment {
	var d appsv1.Deployment
	for object := range strings.SplitSeq(Objects("cluster.local", []netip.Addr{netip.MustParseAddr("10.43.0.10")}), "\n---\n") {
		if strings.Contains(object, "kind: Deployment") {
			require.NoError(t, yaml.Unmarshal([]byte(object), &d))
		}
	}
	require.Nil(t, d.Spec.Replicas, "applying it would undo an operator's count")
	d.Spec.Replicas, d.Status.UpdatedReplicas = &replicas, replicas
	name, subresource, _ := strings.Cut(manager, "/")
	d.ManagedFields = []metav1.ManagedFieldsEntry{
		{Manager: name, Subresource: subresource, FieldsV1: metav1.NewFieldsV1(`{"f:spec": {"f:replicas": {}}}`)},
		{Manager: "kubectl-rollout", FieldsV1: metav1.NewFieldsV1(`{"f:spec": {"f:template": {}}}`)},
		{Manager: "kube-controller-manager", Subresource: "status", FieldsV1: metav1.NewFieldsV1(`{"f:status": {"f:replicas": {}}}`)},
	}
	return &d
}

// podsOn takes words such as "a" and "b:starting". Later Pods are newer.
func podsOn(words string) (pods []*corev1.Pod) {
	for i, word := range strings.Fields(words) {
		node, state, _ := strings.Cut(word, ":")
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprint(i), CreationTimestamp: metav1.Unix(int64(i), 0), Labels: map[string]string{"pod-template-hash": "1"},
			OwnerReferences: []metav1.OwnerReference{{Name: "coredns-1", Controller: new(true)}},
		}}
		if state != "starting" {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		switch state {
		case "ending":
			pod.DeletionTimestamp = new(metav1.Unix(1, 0))
		case "foreign":
			pod.OwnerReferences[0].Name = "other-1"
		}
		pods = append(pods, pod)
	}
	return pods
}

// nodesOf takes words such as "a", "b:cordoned" and "c:KEY:EFFECT".
func nodesOf(words string) (nodes []*corev1.Node) {
	for word := range strings.FieldsSeq(words) {
		name, state, _ := strings.Cut(word, ":")
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Unschedulable: state == "cordoned"}}
		if state != "down" {
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		}
		if key, effect, ok := strings.Cut(state, ":"); ok {
			node.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffect(effect)}}
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func describe(m move) string {
	switch {
	case m.scaleTo != 0:
		return fmt.Sprint("scale to ", m.scaleTo)
	case m.evict != nil:
		return "evict " + m.evict.Name
	}
	return ""
}

func TestCoreDNSRunsOnTwoHosts(t *testing.T) {
	const own, silent = "quorate", "b:quorate.dev/silent:NoSchedule"
	for name, test := range map[string]struct {
		replicas                   int32
		manager, pods, nodes, want string
	}{
		"one host":                         {1, own, "a", "a", ""},
		"a second host":                    {1, own, "a", "a b", "scale to 2"},
		"one with a tolerated taint":       {1, own, "a", "a b:CriticalAddonsOnly:NoExecute", "scale to 2"},
		"others that cannot run it":        {1, own, "a", "a b:cordoned c:down d:edge:NoSchedule e:edge:NoExecute", ""},
		"many hosts":                       {2, own, "a b", "a b c d", ""},
		"kubectl's count":                  {1, "kubectl/scale", "a", "a b", ""},
		"that of quorate's kubectl":        {1, "quorate/scale", "a", "a b", ""},
		"an edited count":                  {1, "kubectl-edit", "a", "a b", ""},
		"an autoscaler's count":            {2, "kube-controller-manager/scale", "a a", "a", ""},
		"none, by whoever":                 {0, own, "", "a b", ""},
		"more, by whoever":                 {3, own, "a a a", "a", ""},
		"a dead host still has its Pod":    {2, own, "a b", "a " + silent, ""},
		"so has a Node that was deleted":   {2, own, "a b", "a", ""},
		"so has one that is being drained": {2, own, "a b", "a b:cordoned", ""},
		"its Pod is not yet replaced":      {2, own, "a b:ending", "a " + silent, ""},
		"its Pod is replaced":              {2, own, "a b:ending a:starting", "a " + silent, "scale to 1"},
		"the second finds no room":         {2, own, "a :starting", "a b:cordoned", "scale to 1"},
		"no host at all":                   {2, own, "a b", "a:down b:down", ""},
		"both on one host":                 {2, own, "a a", "a b", "evict 1"},
		"all of an operator's on one host": {3, "kubectl/scale", "a a a", "a b", "evict 2"},
		"an operator's on two of three":    {3, "kubectl/scale", "a a b", "a b c", ""},
		"one of them is not ready":         {2, own, "a:starting a", "a b", ""},
		"a rolling update":                 {2, own, "a a a", "a b", ""},
		"the other host is to be avoided":  {2, own, "a a", "a b:spare:PreferNoSchedule", ""},
		"another's Pod has the label":      {2, own, "a a b:foreign", "a b", "evict 1"},
	} {
		require.Equal(t, test.want, describe(decide(deployed(t, test.replicas, test.manager), podsOn(test.pods), nodesOf(test.nodes))), name)
	}
}

func TestAnOperatorsNodeSelectorCounts(t *testing.T) {
	d, nodes := deployed(t, 1, "quorate"), nodesOf("a b")
	d.Spec.Template.Spec.NodeSelector = map[string]string{"dns": "yes"}
	nodes[0].Labels = d.Spec.Template.Spec.NodeSelector
	require.Zero(t, decide(d, podsOn("a"), nodes))
}

func TestEvictionsThatDoNotHelpBecomeRare(t *testing.T) {
	var p pacer
	var allowed []time.Duration
	for since := time.Duration(0); since < 24*time.Hour; since += spreadInterval {
		if p.allows(time.Unix(0, 0).Add(since)) {
			allowed = append(allowed, since)
		}
	}
	require.Equal(t, []time.Duration{0, 15 * time.Second, 45 * time.Second}, allowed[:3])
	require.Equal(t, time.Hour, allowed[len(allowed)-1]-allowed[len(allowed)-2])
}
