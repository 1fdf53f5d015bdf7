package netpol

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/kube"
)

func TestANodeSaysBeforeTheFirstPolicyThatItCannotEnforceOne(t *testing.T) {
	withoutPolicies := &term{Enforcer: &Enforcer{IPVS: true}, script: RemoveTable, written: RemoveTable}
	err := withoutPolicies.bringUpToDate(t.Context())
	require.ErrorContains(t, err, "proxy-mode=ipvs")

	node := &corev1.Node{}
	outcome{known: true, failure: err.Error()}.mark(node)
	require.Equal(t, corev1.ConditionFalse, kube.Condition(node, Condition).Status)
	outcome{known: true}.mark(node)
	require.Empty(t, node.Status.Conditions)
}
