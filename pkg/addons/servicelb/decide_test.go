package servicelb

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/cluster/model"
)

func twoOfEach() View {
	v := View{Reserved: Reserved([]model.Server{{API: "192.0.2.1:7443", URL: "https://192.0.2.1:9345"}})}
	for i, name := range []string{"a", "b"} {
		v.Nodes = append(v.Nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}, Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprint("192.0.2.", i+1)}, {Type: corev1.NodeInternalIP, Address: fmt.Sprint("fd00::", i+1)}},
		}})
		v.Services = append(v.Services, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: []string{"old", "new"}[i], CreationTimestamp: metav1.NewTime(time.Unix(int64(i), 0)), Labels: map[string]string{}},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
				Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: int32(80 + i)}},
			},
		})
	}
	return v
}

func written(s *corev1.Service, manager, ip string) {
	s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: ip, Ports: []corev1.PortStatus{{Protocol: corev1.ProtocolTCP, Port: s.Spec.Ports[0].Port}}}}
	s.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: manager, FieldsV1: metav1.NewFieldsV1(`{"f:ingress":{}}`)}}
}

func TestDecide(t *testing.T) {
	const both = "192.0.2.1 192.0.2.2"
	for name, c := range map[string]struct {
		change func(v *View, old, young *corev1.Service)
		want   string
	}{
		"every Node serves":      {func(*View, *corev1.Service, *corev1.Service) {}, both + "; " + both},
		"the oldest gets a port": {func(_ *View, _, young *corev1.Service) { young.Spec.Ports[0].Port = 80 }, both + "; PortInUse"},
		"but takes none away": {func(_ *View, _, young *corev1.Service) {
			young.Spec.Ports[0].Port = 80
			written(young, Manager, "192.0.2.1")
		}, "192.0.2.2 PortInUse; 192.0.2.1 PortInUse"},
		"pools share a port": {func(v *View, old, young *corev1.Service) {
			young.Spec.Ports[0].Port = 80
			old.Labels[LabelPool], v.Nodes[0].Labels[LabelPool], young.Labels[LabelPool], v.Nodes[1].Labels[LabelPool] = "x", "x", "y", "y"
		}, "192.0.2.1; 192.0.2.2"},
		"so do families": {func(_ *View, _, young *corev1.Service) {
			young.Spec.Ports[0].Port, young.Spec.IPFamilies[0] = 80, corev1.IPv6Protocol
		}, both + "; fd00::1 fd00::2"},
		"the API's own port and SSH's": {func(_ *View, old, young *corev1.Service) { old.Spec.Ports[0].Port, young.Spec.Ports[0].Port = 7443, 22 }, "PortReserved; PortReserved"},
		"a label that says no":         {func(v *View, _, _ *corev1.Service) { v.Nodes[0].Labels[LabelEnable] = "false" }, "NoNodes; NoNodes"},
		"a Node that is down":          {func(v *View, _, _ *corev1.Service) { v.Nodes[0].Status.Conditions = nil }, "192.0.2.2; 192.0.2.2"},
		"all of them": {func(v *View, _, _ *corev1.Service) {
			v.Nodes[0].Status.Conditions, v.Nodes[1].Status.Conditions = nil, nil
		}, both + "; " + both},
		"local traffic": {func(v *View, old, young *corev1.Service) {
			young.Spec.Ports[0].Port = 80
			old.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
			v.Endpoints = []*discoveryv1.EndpointSlice{{
				ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: "old"}},
				Endpoints:  []discoveryv1.Endpoint{{NodeName: new("a"), Conditions: discoveryv1.EndpointConditions{Ready: new(false)}}, {NodeName: new("b")}},
			}}
		}, "192.0.2.2; PortInUse"},
		"other load balancers' Services": {func(_ *View, old, young *corev1.Service) {
			written(old, "metallb", "198.51.100.1")
			young.Spec.LoadBalancerClass = new("example.com/other")
		}, ""},
	} {
		v := twoOfEach()
		c.change(&v, v.Services[0], v.Services[1])
		var got []string
		for _, o := range Decide(v) {
			var words string
			for _, ingress := range o.Ingress {
				words += ingress.IP + " "
			}
			got = append(got, strings.TrimSpace(words+o.Reason))
		}
		require.Equal(t, c.want, strings.Join(got, "; "), name)
	}
}

// Allocations stand in for time, which depends on the machine.
func TestWorkGrowsNoFasterThanTheNodes(t *testing.T) {
	work := func(nodes int) float64 {
		v := twoOfEach()
		model, s := v.Nodes[0], v.Services[0]
		v.Nodes, v.Services = nil, v.Services[:1]
		for i := range nodes {
			node := model.DeepCopy()
			node.Name, node.Status.Addresses[0].Address = fmt.Sprint(i), fmt.Sprintf("198.19.%d.%d", i/250, 1+i%250)
			v.Nodes = append(v.Nodes, node)
		}
		ingress := Decide(v)[0].Ingress
		require.Len(t, ingress, nodes)
		written(s, Manager, "")
		s.Status.LoadBalancer.Ingress = ingress
		require.Equal(t, ingress, Decide(v)[0].Ingress)
		return testing.AllocsPerRun(1, func() { Decide(v) })
	}
	require.Less(t, work(1000), 12*work(100))
}
