// Package servicelb serves LoadBalancer Services on the Nodes' own addresses.
//
// It only writes those addresses into each Service's status. kube-proxy then takes the Service's ports
// on them, so no Pod is needed, and a Service goes on being served while quorate restarts.
package servicelb

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/kube"
)

// K3s's labels, and the annotation that lets a Service have SSH's port.
const (
	LabelEnable   = "svccontroller.k3s.cattle.io/enablelb"
	LabelPool     = "svccontroller.k3s.cattle.io/lbpool"
	AnnotationSSH = "quorate.dev/allow-ssh-port"
)

// Manager is the field manager by which the addresses that this package wrote are known.
const Manager = "quorate-servicelb"

// A Port is a number with its protocol.
type Port struct {
	Protocol corev1.Protocol
	Number   int32
}

func (p Port) String() string { return fmt.Sprintf("%d/%s", p.Number, p.Protocol) }

var sshPort = Port{corev1.ProtocolTCP, 22}

// A View is all that the addresses follow from.
type View struct {
	Services  []*corev1.Service
	Nodes     []*corev1.Node
	Endpoints []*discoveryv1.EndpointSlice
	// Reserved names the user of each port that the cluster needs.
	Reserved map[Port]string
}

// An Outcome is what one Service gets.
type Outcome struct {
	Service *corev1.Service
	Ingress []corev1.LoadBalancerIngress
	// Reason and Message say why it has fewer addresses than it could.
	Reason, Message string
}

// wrote reports whether a Service's addresses are this package's.
func wrote(s *corev1.Service) bool {
	return len(s.Status.LoadBalancer.Ingress) > 0 && slices.ContainsFunc(s.ManagedFields, func(f metav1.ManagedFieldsEntry) bool {
		return f.Manager == Manager && f.FieldsV1 != nil && bytes.Contains(f.FieldsV1.GetRawBytes(), []byte(`"f:ingress"`))
	})
}

// serves leaves out a Service that names another load balancer, or has its addresses from one.
func serves(s *corev1.Service) bool {
	return s.Spec.Type == corev1.ServiceTypeLoadBalancer && s.Spec.LoadBalancerClass == nil && (len(s.Status.LoadBalancer.Ingress) == 0 || wrote(s))
}

// A place is a port on one Node, in one IP family.
type place struct {
	node   string
	family corev1.IPFamily
	port   Port
}

// An address is one of a Node's.
type address struct {
	node     string
	external bool
	ip       netip.Addr
}

func (a address) at(port Port) place {
	if a.ip.Is4() {
		return place{a.node, corev1.IPv4Protocol, port}
	}
	return place{a.node, corev1.IPv6Protocol, port}
}

// Decide returns an Outcome for each Service that is this package's to serve, the oldest first.
// A port on a Node stays with the Service that has it, and otherwise goes to the oldest that asks.
func Decide(v View) (outcomes []Outcome) {
	services := slices.DeleteFunc(slices.Clone(v.Services), func(s *corev1.Service) bool { return !serves(s) })
	slices.SortFunc(services, func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	holders, offered := map[place]*corev1.Service{}, map[*corev1.Service][]address{}
	for _, s := range services {
		offered[s] = v.addressesFor(s)
		ports, held := portsOf(s), heldBy(s)
		for _, a := range offered[s] {
			for _, port := range ports {
				if holders[a.at(port)] == nil && held[socket{a.ip, port}] {
					holders[a.at(port)] = s
				}
			}
		}
	}
	for _, s := range services {
		outcomes = append(outcomes, v.assign(s, offered[s], holders))
	}
	return outcomes
}

func (v View) assign(s *corev1.Service, offered []address, holders map[place]*corev1.Service) Outcome {
	o, ports, listed := Outcome{Service: s}, portsOf(s), map[netip.Addr]bool{}
	if o.Reason, o.Message = v.refusal(s); o.Reason != "" {
		return o
	}
	if len(offered) == 0 {
		o.Reason, o.Message = "NoNodes", fmt.Sprintf("No Node can serve it; check the labels %s and %s, and its IP families", LabelEnable, LabelPool)
	}
	var withEndpoint map[string]bool
	local := s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	if local {
		withEndpoint = v.nodesWithEndpoint(s)
	}
	for _, a := range offered {
		if i := slices.IndexFunc(ports, func(p Port) bool { return cmp.Or(holders[a.at(p)], s) != s }); i >= 0 {
			if o.Reason == "" {
				o.Reason, o.Message = "PortInUse", fmt.Sprintf("Service %s has port %s on Node %s; choose another port, or give each its own Nodes with the label %s",
					cache.MetaObjectToName(holders[a.at(ports[i])]), ports[i], a.node, LabelPool)
			}
			continue
		}
		ingress := corev1.LoadBalancerIngress{IP: a.ip.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}
		for _, port := range ports {
			holders[a.at(port)] = s
			ingress.Ports = append(ingress.Ports, corev1.PortStatus{Port: port.Number, Protocol: port.Protocol})
		}
		// It keeps its ports on the other Nodes too, as its Pods may move there.
		if local && !withEndpoint[a.node] {
			continue
		}
		// Nodes behind one NAT share their external address.
		if !listed[a.ip] {
			listed[a.ip], o.Ingress = true, append(o.Ingress, ingress)
		}
	}
	return o
}

// refusal says why a Service can be served on no Node.
func (v View) refusal(s *corev1.Service) (reason, message string) {
	for _, port := range portsOf(s) {
		if user := v.Reserved[port]; user != "" {
			return "PortReserved", fmt.Sprintf("Port %s is needed by %s; choose another", port, user)
		}
		if port == sshPort && s.Annotations[AnnotationSSH] != "true" {
			return "PortReserved", fmt.Sprintf("Port %s would cut off SSH to the Nodes; choose another, or move SSH and annotate the Service with %s=true", port, AnnotationSSH)
		}
		for _, other := range v.Services {
			if other != s && slices.ContainsFunc(other.Spec.Ports, func(p corev1.ServicePort) bool { return port == Port{p.Protocol, p.NodePort} }) {
				return "PortInUse", fmt.Sprintf("Service %s has %s as a node port; choose another port", cache.MetaObjectToName(other), port)
			}
		}
	}
	return "", ""
}

func portsOf(s *corev1.Service) (ports []Port) {
	for _, p := range s.Spec.Ports {
		ports = append(ports, Port{p.Protocol, p.Port})
	}
	return ports
}

type socket struct {
	ip   netip.Addr
	port Port
}

// heldBy returns what a Service's status lists.
func heldBy(s *corev1.Service) map[socket]bool {
	held := make(map[socket]bool, len(s.Status.LoadBalancer.Ingress))
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		ip, _ := netip.ParseAddr(ingress.IP) // the zero value matches no Node
		for _, p := range ingress.Ports {
			held[socket{ip, Port{p.Protocol, p.Port}}] = true
		}
	}
	return held
}

// addressesFor puts external addresses first, where clients look. The internal ones are listed too: behind NAT, packets arrive for them.
func (v View) addressesFor(s *corev1.Service) (addresses []address) {
	for _, node := range v.nodesFor(s) {
		for _, listed := range node.Status.Addresses {
			ip, err := netip.ParseAddr(listed.Address)
			a := address{node.Name, listed.Type == corev1.NodeExternalIP, ip}
			if err == nil && ip.IsGlobalUnicast() && ip.Zone() == "" && !ip.Is4In6() &&
				(a.external || listed.Type == corev1.NodeInternalIP) && slices.Contains(s.Spec.IPFamilies, a.at(Port{}).family) {
				addresses = append(addresses, a)
			}
		}
	}
	rank := map[bool]int{false: 1}
	slices.SortFunc(addresses, func(a, b address) int {
		return cmp.Or(rank[a.external]-rank[b.external], a.ip.Compare(b.ip), cmp.Compare(a.node, b.node))
	})
	return addresses
}

func (v View) nodesFor(s *corev1.Service) []*corev1.Node {
	picked := slices.ContainsFunc(v.Nodes, func(n *corev1.Node) bool { return metav1.HasLabel(n.ObjectMeta, LabelEnable) })
	pool := s.Labels[LabelPool]
	nodes := slices.DeleteFunc(slices.Clone(v.Nodes), func(n *corev1.Node) bool {
		return metav1.HasLabel(n.ObjectMeta, corev1.LabelNodeExcludeBalancers) ||
			kube.HasTaint(n, names.TaintNoAgent) ||
			picked && n.Labels[LabelEnable] != "true" || pool != "" && n.Labels[LabelPool] != pool
	})
	// Nodes that only fail to reach the API still forward, so they are better than none.
	if ready := slices.DeleteFunc(slices.Clone(nodes), func(n *corev1.Node) bool { return !isReady(n) }); len(ready) > 0 {
		return ready
	}
	return nodes
}

func isReady(n *corev1.Node) bool {
	return kube.Condition(n, corev1.NodeReady).Status == corev1.ConditionTrue && !kube.HasTaint(n, names.TaintSilent)
}

// nodesWithEndpoint counts a Pod that is ending but still serves, as kube-proxy does.
func (v View) nodesWithEndpoint(s *corev1.Service) map[string]bool {
	nodes := map[string]bool{}
	for _, slice := range v.Endpoints {
		if slice.Namespace != s.Namespace || slice.Labels[discoveryv1.LabelServiceName] != s.Name {
			continue
		}
		for _, e := range slice.Endpoints {
			if e.NodeName != nil && *cmp.Or(e.Conditions.Serving, e.Conditions.Ready, new(true)) {
				nodes[*e.NodeName] = true
			}
		}
	}
	return nodes
}
