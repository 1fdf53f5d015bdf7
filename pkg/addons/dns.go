package addons

import (
	"context"
	"fmt"
	"slices"

	"quorate.dev/quorate/pkg/addons/coredns"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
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

// reconcileDNS never overwrites an operator's own Corefile: a server may lack --disable coredns by mistake, as after a
// restore on another host.
func (m *Manager) reconcileDNS(ctx context.Context, wish dnsWish) error {
	switch wish {
	case dnsAsItIs:
		return nil
	case dnsRemoved:
		return m.dns().Delete(ctx)
	}
	replaced, err := coredns.IsReplaced(ctx, m.dns())
	if replaced {
		m.otherDNS.Warnf("CoreDNS is not deployed, because Deployment kube-system/coredns is not quorate's; give all servers --disable coredns, or delete it")
	}
	if replaced || err != nil {
		return err
	}
	return m.dns().Apply(ctx)
}
