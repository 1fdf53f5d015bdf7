package servicelb

import (
	_ "embed" // for the policy
	"net/netip"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/cluster/model"
)

// Reserved returns the ports that a cluster with these servers needs on its Nodes' addresses.
func Reserved(servers []model.Server) map[Port]string {
	reserved := map[Port]string{{corev1.ProtocolUDP, 8472}: "flannel"}
	for number, user := range map[int32]string{2379: "etcd", 2380: "etcd", 2381: "etcd", 2382: "etcd", 10250: "the kubelet", 10256: "kube-proxy"} {
		reserved[Port{corev1.ProtocolTCP, number}] = user
	}
	add := func(address, user string) {
		if parsed, err := netip.ParseAddrPort(address); err == nil {
			reserved[Port{corev1.ProtocolTCP, int32(parsed.Port())}] = user
		}
	}
	for _, s := range servers {
		add(s.API, "the Kubernetes API")
		if u, err := url.Parse(s.URL); err == nil {
			add(u.Host, "the server API")
		}
	}
	return reserved
}

//go:embed policy.yaml
var policy string

// Objects returns the admission policy that keeps a reserved port from being added to a Service which has its addresses.
// kube-proxy would take the port at once, and with the API's port gone, nobody could undo that.
func Objects(servers []model.Server) string {
	var ports []string
	for port := range Reserved(servers) {
		ports = append(ports, "'"+port.String()+"'")
	}
	slices.Sort(ports)
	return strings.NewReplacer("$PORTS", strings.Join(ports, ", "), "$MANAGER", Manager, "$SSH", AnnotationSSH).Replace(policy)
}
