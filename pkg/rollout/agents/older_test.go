package agents

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/release"
)

func TestAnOlderAgentIsKnownByItsMissingReport(t *testing.T) {
	node := func(ready corev1.ConditionStatus, kubelet string) *corev1.Node {
		return &corev1.Node{Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}, NodeInfo: corev1.NodeSystemInfo{KubeletVersion: kubelet},
		}}
	}
	running := node(corev1.ConditionTrue, "v1.37.2+quorate")
	require.True(t, isUnheard(Report{}, running))
	require.False(t, isUnheard(Report{Trust: "x", Release: release.Report{Running: release.Versions{Quorate: "v0.1.0-dev"}}}, running))
	require.False(t, isUnheard(Report{}, node(corev1.ConditionUnknown, "v1.37.2+quorate")))
	require.False(t, isUnheard(Report{}, node(corev1.ConditionTrue, "v1.37.2+k3s1")))
}

func TestAnAgentThatHasJustEnrolledIsNotNamed(t *testing.T) {
	var silent silences
	var older Older
	now := time.Unix(1e9, 0)
	require.Empty(t, silent.observe([]string{"old"}, now))
	require.Empty(t, older.Notes())

	older.found.Set(silent.observe([]string{"new", "old"}, now.Add(reportLimit)))
	require.Equal(t, []string{"old"}, older.Nodes())
	require.Contains(t, older.Notes()[0].What, "agent on old ")
	require.Contains(t, older.Notes()[0].Next, "481f58b")

	require.Empty(t, silent.observe(nil, now.Add(2*reportLimit)))
	require.Empty(t, silent.observe([]string{"new"}, now.Add(3*reportLimit)), "the time without etcd does not count")
}
