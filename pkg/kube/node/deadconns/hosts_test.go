package deadconns

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/apis/names"
)

func TestOnlyASilentHostsOwnAddressesAreCleared(t *testing.T) {
	node := func(n int, taint string) *corev1.Node {
		return trim(&corev1.Node{
			Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: taint}}, PodCIDRs: []string{fmt.Sprintf("10.42.%d.0/24", n), fmt.Sprintf("fd42:%d::/64", n)}},
			Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: fmt.Sprint("192.0.2.", n)},
				{Type: corev1.NodeExternalIP, Address: "203.0.113.1"}, // which hosts may share
				{Type: corev1.NodeHostName, Address: "host"},
			}},
		})
	}
	ranges := silentRanges([]*corev1.Node{node(1, corev1.TaintNodeUnschedulable), node(2, names.TaintSilent)})
	require.Equal(t, "[10.42.2.0/24 fd42:2::/64 192.0.2.2/32]", fmt.Sprint(ranges))
}
