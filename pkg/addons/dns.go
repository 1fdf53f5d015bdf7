package addons

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/kube/node/payload"
)

// coreDNS is recorded among the add-ons that a server disables, though it is not one.
const coreDNS config.Addon = "coredns"

// A dnsWish is what the servers' settings say about CoreDNS.
type dnsWish int

const (
	// dnsAsItIs holds while they differ. Removing it would stop all lookups, and deploying it would replace an operator's own.
	dnsAsItIs dnsWish = iota
	dnsDeployed
	dnsRemoved
)

func (v view) dns() dnsWish {
	disablers := v.disablers(coreDNS)
	switch {
	case !v.known:
		return dnsAsItIs
	case len(disablers) == 0:
		return dnsDeployed
	case slices.ContainsFunc(v.servers, func(s model.Server) bool { return !slices.Contains(disablers, s.Node) }):
		return dnsAsItIs
	}
	return dnsRemoved
}

func (v view) dnsNotes() []health.Problem {
	if !v.known || v.dns() != dnsAsItIs {
		return nil
	}
	return []health.Problem{{
		What: fmt.Sprintf("CoreDNS is left as it is, because --disable coredns is known only of %s", listing.Short(v.disablers(coreDNS))),
		Next: "give that flag to all servers or to none, and run this release on all",
	}}
}

func (m *Manager) dnsRows(wish dnsWish) []Addon {
	if wish == dnsAsItIs {
		return nil
	}
	values := DNSValues{Image: payload.CoreDNSImage, Domain: m.Config.Network.ClusterDomain, IPs: m.Config.Network.ClusterDNS}
	return []Addon{{Component: DNS(m.Kube, values), Disabled: wish == dnsRemoved, Replaced: m.hasOtherDNS}}
}

// hasOtherDNS finds an operator's own CoreDNS, which has the same names. A server may lack --disable coredns by
// mistake, as after a restore on another host, and must not overwrite their Corefile then.
func (m *Manager) hasOtherDNS(ctx context.Context) (bool, error) {
	live, _, err := m.Kube.Live(ctx, appsv1.SchemeGroupVersion.WithKind("Deployment"), cache.NewObjectName(metav1.NamespaceSystem, string(coreDNS)))
	if err != nil {
		return false, kube.IgnoreNotFound(err)
	}
	theirs := !OwnsDNS(live)
	if theirs {
		m.otherDNS.Warnf("CoreDNS is not deployed, because Deployment kube-system/coredns is not quorate's; give all servers --disable coredns, or delete it")
	}
	return theirs, nil
}
