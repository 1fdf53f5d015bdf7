package addon

import (
	"fmt"
	"slices"

	"quorate.dev/quorate/internal/listing"
	"quorate.dev/quorate/pkg/component"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/health"
	"quorate.dev/quorate/pkg/node/payload"
	"quorate.dev/quorate/pkg/serverapi"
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
	case slices.ContainsFunc(v.servers, func(s serverapi.Server) bool { return !slices.Contains(disablers, s.Node) }):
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
	values := component.DNSValues{Image: payload.CoreDNSImage, Domain: m.Config.Network.ClusterDomain, IPs: m.Config.Network.ClusterDNS}
	return []Addon{{Component: component.DNS(m.Kube, values), Disabled: wish == dnsRemoved}}
}
