package addon

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/internal/netpol"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/serverapi"
)

func TestServersSettleOnOneState(t *testing.T) {
	lb, both := []config.Addon{config.ServiceLB}, []string{"a", "b"}
	require.Zero(t, State{}.With("a", config.AddonChoice{}, both), "an older cluster stays as it is")

	s := State{}.With("a", config.AddonChoice{Enable: lb}, both).With("a", config.AddonChoice{}, both)
	require.True(t, s.Wants(config.ServiceLB), "it outlasts the flag")
	s = s.With("b", config.AddonChoice{Disable: lb}, both)
	require.Equal(t, s, s.With("a", config.AddonChoice{Enable: lb}, both), "two servers do not take turns")
	require.False(t, s.Wants(config.ServiceLB))
	require.Contains(t, s.notes(lb)[0].Next, "restart b without")
	require.True(t, s.With("b", config.AddonChoice{}, both).Wants(config.ServiceLB))

	alone := s.With("a", config.AddonChoice{}, []string{"a"})
	require.False(t, alone.Wants(config.ServiceLB), "the server that disabled it is gone")
	require.True(t, alone.With("a", config.AddonChoice{Enable: lb}, []string{"a"}).Wants(config.ServiceLB))
}

func TestAnOlderAPIServerHoldsTheMetricsAPIBack(t *testing.T) {
	servers := []serverapi.Server{{Node: "new", API: "x", Metrics: true}, {Node: "only-etcd"}}
	require.Zero(t, metricsBlocker(servers))
	require.Contains(t, metricsBlocker(append(servers, serverapi.Server{Node: "old", API: "x"})).Blocker, "of old")
}

func TestNodesThatEnforceNothingAreNamed(t *testing.T) {
	node := func(name string, enforces corev1.ConditionStatus) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue}, {Type: netpol.Condition, Status: enforces},
		}}}
	}
	notes := State{Enabled: config.AllAddons}.policyNotes([]*corev1.Node{node("fine", corev1.ConditionTrue), node("broken", corev1.ConditionFalse), node("older", "")})
	require.Len(t, notes, 2)
	require.Contains(t, notes[0].What, "Node broken")
	require.Contains(t, notes[1].What, "NetworkPolicies: older")
}
