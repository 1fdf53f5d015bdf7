package netpol

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

func some[T any](r *rand.Rand, most int, one func() T) (list []T) {
	for range r.IntN(most + 1) {
		list = append(list, one())
	}
	return list
}

func randomView(r *rand.Rand) View {
	v := View{Namespaces: map[string]labels.Set{"x": {"k": "a"}, "y": {"k": "b"}}}
	for i := range 6 {
		v.Pods = append(v.Pods, Pod{
			Namespace: pick(r, "x", "y"), Labels: labels.Set{"k": pick(r, "a", "b")}, Local: i < 4,
			IPs:        []netip.Addr{netip.MustParseAddr(fmt.Sprint("10.0.0.", i)), netip.MustParseAddr(fmt.Sprint("fd00::", i))},
			NamedPorts: []corev1.ContainerPort{{Name: "web", ContainerPort: 1 + r.Int32N(4), Protocol: pick(r, protocols...)}},
		})
	}
	selector := func() *metav1.LabelSelector {
		return pick(r, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: labels.Set{"k": pick(r, "a", "b")}})
	}
	peers := func() []networkingv1.NetworkPolicyPeer {
		return some(r, 2, func() networkingv1.NetworkPolicyPeer {
			return pick(r, []networkingv1.NetworkPolicyPeer{
				{PodSelector: selector()}, {NamespaceSelector: selector()}, {PodSelector: selector(), NamespaceSelector: selector()},
				{IPBlock: &networkingv1.IPBlock{CIDR: "10.0.0.0/8", Except: []string{"10.0.0.2/31"}}}, {IPBlock: &networkingv1.IPBlock{CIDR: "fd00::/126"}},
			}...)
		})
	}
	ports := func() []networkingv1.NetworkPolicyPort {
		return some(r, 2, func() networkingv1.NetworkPolicyPort {
			first := 1 + r.Int32N(3)
			p := pick(r, []networkingv1.NetworkPolicyPort{
				{}, {Port: new(intstr.FromString("web"))}, {Port: new(intstr.FromInt32(first))}, {Port: new(intstr.FromInt32(first)), EndPort: new(first + 1)},
			}...)
			p.Protocol = new(pick(r, protocols...))
			return p
		})
	}
	in, out := networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress
	v.Policies = some(r, 4, func() *networkingv1.NetworkPolicy {
		return &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: pick(r, "x", "y")}, Spec: networkingv1.NetworkPolicySpec{
			PodSelector: *selector(), PolicyTypes: pick(r, [][]networkingv1.PolicyType{{in}, {out}, {in, out}}...),
			Ingress: some(r, 2, func() networkingv1.NetworkPolicyIngressRule {
				return networkingv1.NetworkPolicyIngressRule{From: peers(), Ports: ports()}
			}),
			Egress: some(r, 2, func() networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{To: peers(), Ports: ports()}
			}),
		}}
	})
	return v
}

// A packet is seen from a local Pod.
type packet struct {
	direction networkingv1.PolicyType
	own, peer Pod
	peerIP    netip.Addr
	protocol  corev1.Protocol
	port      int32
}

// specified says what Kubernetes's documentation does, rule by rule.
func (p packet) specified(v View) bool {
	isolated := false
	for _, policy := range v.Policies {
		if policy.Namespace != p.own.Namespace || !selectorOf(&policy.Spec.PodSelector).Matches(p.own.Labels) || !slices.Contains(policy.Spec.PolicyTypes, p.direction) {
			continue
		}
		isolated = true
		rules, destination := policy.Spec.Egress, p.peer
		if p.direction == networkingv1.PolicyTypeIngress {
			rules, destination = nil, p.own
			for _, rule := range policy.Spec.Ingress {
				rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: rule.From, Ports: rule.Ports})
			}
		}
		for _, rule := range rules {
			if (rule.To == nil || slices.ContainsFunc(rule.To, func(peer networkingv1.NetworkPolicyPeer) bool { return p.isFrom(v, policy.Namespace, peer) })) &&
				(rule.Ports == nil || slices.ContainsFunc(rule.Ports, func(port networkingv1.NetworkPolicyPort) bool { return p.isFor(destination, port) })) {
				return true
			}
		}
	}
	return !isolated
}

func (p packet) isFrom(v View, namespace string, peer networkingv1.NetworkPolicyPeer) bool {
	within := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(p.peerIP) }
	switch {
	case peer.IPBlock != nil:
		return within(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, within)
	case p.peer.Namespace == "", peer.PodSelector != nil && !selectorOf(peer.PodSelector).Matches(p.peer.Labels):
		return false
	case peer.NamespaceSelector != nil:
		return selectorOf(peer.NamespaceSelector).Matches(v.Namespaces[p.peer.Namespace])
	}
	return p.peer.Namespace == namespace
}

func (p packet) isFor(destination Pod, port networkingv1.NetworkPolicyPort) bool {
	switch {
	case *port.Protocol != p.protocol || port.Port == nil:
		return *port.Protocol == p.protocol
	case port.Port.Type == intstr.String:
		return slices.Contains(destination.NamedPorts, corev1.ContainerPort{Name: port.Port.StrVal, ContainerPort: p.port, Protocol: p.protocol})
	case port.EndPort != nil:
		return port.Port.IntVal <= p.port && p.port <= *port.EndPort
	}
	return port.Port.IntVal == p.port
}

// compiled looks at only the first range that holds the port, as the table does.
func (p packet) compiled(g Guard) bool {
	a := map[networkingv1.PolicyType]*Access{networkingv1.PolicyTypeIngress: g.Ingress, networkingv1.PolicyTypeEgress: g.Egress}[p.direction]
	if a == nil || a.AnyPort.Contains(p.peerIP) {
		return true
	}
	i := slices.IndexFunc(a.Ports, func(r PortRange) bool { return r.Protocol == p.protocol && r.First <= p.port && p.port <= r.Last })
	return i >= 0 && a.Ports[i].Peers.Contains(p.peerIP)
}

func TestGuardsAllowWhatThePoliciesDo(t *testing.T) {
	outsider := Pod{IPs: []netip.Addr{netip.MustParseAddr("10.9.9.9"), netip.MustParseAddr("2001:db8::1")}}
	outcomes := map[bool]int{}
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		v := randomView(r)
		guards := Compile(v)
		require.Len(t, guards, 4)
		for range 200 {
			own, peer := r.IntN(len(guards)), pick(r, append(v.Pods, outsider)...)
			p := packet{pick(r, networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress), v.Pods[own], peer, pick(r, peer.IPs...), pick(r, protocols...), 1 + r.Int32N(5)}
			if want := p.specified(v); p.compiled(guards[own]) != want {
				t.Fatalf("seed %d: %+v should be allowed: %t", seed, p, want)
			}
			outcomes[p.specified(v)]++
		}
		require.Equal(t, Render(guards), Render(Compile(v)), "seed %d: the same view must not replace the table", seed)
	}
	require.Greater(t, min(outcomes[true], outcomes[false]), 10000)
}

func TestOnlyPodsThatRunHaveAddresses(t *testing.T) {
	pod := func(uid, node string, phase corev1.PodPhase, ip string) *corev1.Pod {
		p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{Phase: phase, PodIPs: []corev1.PodIP{{IP: ip}}}}
		p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: uid}
		return trimPod(p)
	}
	v, starting := viewOf("a", []*corev1.Pod{
		pod("rebooted", "a", corev1.PodRunning, "10.0.0.1"), pod("new", "a", corev1.PodPending, ""),
		pod("done", "b", corev1.PodSucceeded, "10.0.1.1"), pod("far", "b", corev1.PodRunning, "10.0.1.2"),
	}, nil, Sandboxes{{UID: "new"}: {netip.MustParseAddr("10.0.0.1")}})
	require.True(t, starting)
	var addresses []string
	for _, p := range v.Pods {
		addresses = append(addresses, fmt.Sprint(p.IPs))
	}
	require.Equal(t, "[] [10.0.0.1] [10.0.1.2]", strings.Join(addresses, " "))
}

func TestAPodCannotTakeAnothersAddressByItsUID(t *testing.T) {
	pod := func(namespace, name string) *corev1.Pod {
		return trimPod(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "uid"}},
			Spec:       corev1.PodSpec{NodeName: "a"},
		})
	}
	v, _ := viewOf("a", []*corev1.Pod{pod("other", "db"), pod("shop", "other"), pod("shop", "db")}, nil,
		Sandboxes{{Namespace: "shop", Name: "db", UID: "uid"}: {netip.MustParseAddr("10.0.0.1")}})
	v.Policies = []*networkingv1.NetworkPolicy{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop"},
		Spec:       networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}},
	}}
	guards := Compile(v)
	require.Len(t, guards, 1)
	require.NotNil(t, guards[0].Ingress)
}
