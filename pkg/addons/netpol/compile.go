// Package netpol enforces NetworkPolicies on one node, in one nftables table.
//
// Compile works out what each local Pod may exchange with whom, and Render writes that as a table in
// which a packet takes a fixed number of lookups, however many policies there are. Neither does I/O.
// The table is replaced in one transaction, and stays when quorate stops.
package netpol

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
)

// A Pod is as much of one as policies can ask about.
type Pod struct {
	Namespace string
	Labels    labels.Set
	IPs       []netip.Addr
	// NamedPorts are its containers' ports that have a name.
	NamedPorts []corev1.ContainerPort
	// Local is set if it runs on this node.
	Local bool
}

// A View is all that the rules follow from. It leaves out Pods that have finished or use their host's network.
type View struct {
	Pods []Pod
	// Namespaces holds their labels, by name.
	Namespaces map[string]labels.Set
	Policies   []*networkingv1.NetworkPolicy
}

// A Guard holds the rules of one local Pod. A nil Access allows everything.
type Guard struct {
	IPs             []netip.Addr
	Ingress, Egress *Access
}

// Compile returns a Guard for each local Pod that has an address, in the order of the addresses.
func Compile(v View) (guards []Guard) {
	c := compiler{View: v, pods: map[string][]*Pod{}, peers: map[*networkingv1.NetworkPolicyPeer]*netipx.IPSet{}, accesses: map[string]*Access{}}
	for i := range v.Pods {
		c.pods[v.Pods[i].Namespace] = append(c.pods[v.Pods[i].Namespace], &v.Pods[i])
	}
	selecting := map[*Pod][]int{}
	for i, policy := range v.Policies {
		selector := selectorOf(&policy.Spec.PodSelector)
		for _, pod := range c.pods[policy.Namespace] {
			if pod.Local && selector.Matches(pod.Labels) {
				selecting[pod] = append(selecting[pod], i)
			}
		}
	}
	for i := range v.Pods {
		if pod := &v.Pods[i]; pod.Local && len(pod.IPs) > 0 {
			guards = append(guards, Guard{
				IPs:     pod.IPs,
				Ingress: c.access(networkingv1.PolicyTypeIngress, selecting[pod], pod.NamedPorts),
				Egress:  c.access(networkingv1.PolicyTypeEgress, selecting[pod], nil),
			})
		}
	}
	slices.SortFunc(guards, func(a, b Guard) int { return a.IPs[0].Compare(b.IPs[0]) })
	return guards
}

type compiler struct {
	View
	// pods are by namespace.
	pods map[string][]*Pod
	// peers and accesses hold what has been worked out, as many Pods share their policies.
	peers    map[*networkingv1.NetworkPolicyPeer]*netipx.IPSet
	accesses map[string]*Access
}

// access merges the policies that select a Pod. own holds its named ports, for ingress.
func (c *compiler) access(direction networkingv1.PolicyType, policies []int, own []corev1.ContainerPort) *Access {
	policies = slices.DeleteFunc(slices.Clone(policies), func(i int) bool { return !slices.Contains(c.Policies[i].Spec.PolicyTypes, direction) })
	if len(policies) == 0 {
		return nil
	}
	key := fmt.Sprint(direction, policies, own)
	if known := c.accesses[key]; known != nil {
		return known
	}
	var grants []grant
	for _, i := range policies {
		policy := c.Policies[i]
		if direction == networkingv1.PolicyTypeIngress {
			for _, rule := range policy.Spec.Ingress {
				peers := c.peersOf(policy.Namespace, rule.From)
				grants = append(grants, grantsOf(peers, rule.Ports, func(name string, protocol corev1.Protocol) []grant {
					return named(own, name, protocol, func() *netipx.IPSet { return peers })
				})...)
			}
			continue
		}
		for _, rule := range policy.Spec.Egress {
			peers := c.peersOf(policy.Namespace, rule.To)
			grants = append(grants, grantsOf(peers, rule.Ports, func(name string, protocol corev1.Protocol) []grant {
				return c.namedAmong(peers, name, protocol)
			})...)
		}
	}
	c.accesses[key] = merge(grants)
	return c.accesses[key]
}

// grantsOf returns what one rule allows. resolve looks up a named port.
func grantsOf(peers *netipx.IPSet, ports []networkingv1.NetworkPolicyPort, resolve func(string, corev1.Protocol) []grant) (grants []grant) {
	if len(ports) == 0 {
		return []grant{{peers: peers}}
	}
	for _, p := range ports {
		protocol := corev1.ProtocolTCP
		if p.Protocol != nil {
			protocol = *p.Protocol
		}
		switch {
		case p.Port == nil:
			grants = append(grants, grant{protocol, 0, lastPort, peers})
		case p.Port.Type == intstr.String:
			grants = append(grants, resolve(p.Port.StrVal, protocol)...)
		default:
			grants = append(grants, grant{protocol, p.Port.IntVal, *cmp.Or(p.EndPort, &p.Port.IntVal), peers})
		}
	}
	return grants
}

func named(ports []corev1.ContainerPort, name string, protocol corev1.Protocol, peers func() *netipx.IPSet) (grants []grant) {
	for _, port := range ports {
		if port.Name == name && port.Protocol == protocol {
			grants = append(grants, grant{protocol, port.ContainerPort, port.ContainerPort, peers()})
		}
	}
	return grants
}

// namedAmong resolves a name on each Pod among the peers, as it may stand for another number on each.
func (c *compiler) namedAmong(peers *netipx.IPSet, name string, protocol corev1.Protocol) (grants []grant) {
	for _, pod := range c.Pods {
		grants = append(grants, named(pod.NamedPorts, name, protocol, func() *netipx.IPSet {
			var b netipx.IPSetBuilder
			for _, ip := range pod.IPs {
				if peers.Contains(ip) {
					b.Add(ip)
				}
			}
			return build(&b)
		})...)
	}
	return grants
}

var everyone = func() *netipx.IPSet {
	var b netipx.IPSetBuilder
	b.Complement()
	return build(&b)
}()

func (c *compiler) peersOf(namespace string, peers []networkingv1.NetworkPolicyPeer) *netipx.IPSet {
	if len(peers) == 0 {
		return everyone
	}
	if known := c.peers[&peers[0]]; known != nil {
		return known
	}
	var b netipx.IPSetBuilder
	for _, peer := range peers {
		if peer.IPBlock != nil {
			b.AddSet(blockOf(peer.IPBlock))
		} else {
			c.addPods(&b, namespace, peer)
		}
	}
	c.peers[&peers[0]] = build(&b)
	return c.peers[&peers[0]]
}

func (c *compiler) addPods(b *netipx.IPSetBuilder, own string, peer networkingv1.NetworkPolicyPeer) {
	namespaces := []string{own}
	if peer.NamespaceSelector != nil {
		namespaces = nil
		selector := selectorOf(peer.NamespaceSelector)
		for name, labels := range c.Namespaces {
			if selector.Matches(labels) {
				namespaces = append(namespaces, name)
			}
		}
	} else if peer.PodSelector == nil { // a kind of peer from a later Kubernetes
		return
	}
	selector := selectorOf(cmp.Or(peer.PodSelector, &metav1.LabelSelector{}))
	for _, namespace := range namespaces {
		for _, pod := range c.pods[namespace] {
			if selector.Matches(pod.Labels) {
				for _, ip := range pod.IPs {
					b.Add(ip)
				}
			}
		}
	}
}

func blockOf(block *networkingv1.IPBlock) *netipx.IPSet {
	var b netipx.IPSetBuilder
	b.AddPrefix(prefixOf(block.CIDR))
	for _, except := range block.Except {
		b.RemovePrefix(prefixOf(except))
	}
	return build(&b)
}

// prefixOf reads a range as the API server does, which allows leading zeros and bits beyond the mask.
func prefixOf(cidr string) (prefix netip.Prefix) {
	if _, network, err := netutils.ParseCIDRSloppy(cidr); err == nil {
		prefix, _ = netipx.FromStdIPNet(network)
	}
	return prefix
}

// selectorOf selects nothing if the selector is invalid, as only old objects' can be.
func selectorOf(s *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

// build leaves out what was invalid.
func build(b *netipx.IPSetBuilder) *netipx.IPSet {
	set, _ := b.IPSet()
	return set
}
