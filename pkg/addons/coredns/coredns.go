// Package coredns is the cluster's DNS: its objects, its number of replicas, and a hosts file through which Pods look Nodes up by name.
package coredns

import (
	"context"
	_ "embed" // for the objects
	"net/netip"

	appsv1 "k8s.io/api/apps/v1"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/kube/node/payload"
)

//go:embed objects.yaml
var objects string

// Objects returns CoreDNS. ips are its Service's, the first in the cluster's first IP family.
func Objects(domain string, ips []netip.Addr) string {
	return applier.Render(objects, struct {
		Image, Domain string
		IPs           []netip.Addr
	}{payload.CoreDNSImage, domain, ips})
}

// IsReplaced finds an operator's own CoreDNS, which has the same names as those in the set.
func IsReplaced(ctx context.Context, set applier.Set) (bool, error) {
	live, _, err := set.Kube.Live(ctx, appsv1.SchemeGroupVersion.WithKind("Deployment"), deploymentName)
	if err != nil {
		return false, kube.IgnoreNotFound(err)
	}
	return !set.Owns(live), nil
}
