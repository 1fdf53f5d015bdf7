package addons

import (
	_ "embed" // for the manifests
	"net/netip"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/kube"
)

//go:embed coredns.yaml
var coreDNSObjects string

//go:embed flannel-rbac.yaml
var flannelRBAC string

// DNSValues describes the cluster's DNS.
type DNSValues struct {
	Image, Domain string
	// IPs are the Service's, the first in the cluster's first IP family.
	IPs []netip.Addr
}

// DNS returns CoreDNS.
func DNS(clients *kube.Clients, v DNSValues) kube.Component {
	return objectSet{clients, dnsName, render(coreDNSObjects, v)}
}

const dnsName = "coredns"

// OwnsDNS reports whether DNS has deployed an object.
func OwnsDNS(live *unstructured.Unstructured) bool { return objectSet{name: dnsName}.owns(live) }

// FlannelAccess returns the role with which flannel reads all Nodes.
func FlannelAccess(clients *kube.Clients) kube.Component {
	return objectSet{clients, "flannel", render(flannelRBAC, names.GroupFlannel)}
}
