package addons

import (
	"errors"
	"net/http"
	"slices"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// mayDifferInK3s are the words in which K3s lets its servers differ. Those must still be able to follow a takeover.
var mayDifferInK3s = []config.Addon{coreDNS, config.LocalStorage, config.MetricsServer}

// ChoiceOf returns a server's --enable and --disable as the cluster records them. Disable is never nil.
func ChoiceOf(cfg *config.Server) config.AddonChoice {
	choice := config.AddonChoice{Enable: cfg.Addons.Enable, Disable: []config.Addon{}}
	if cfg.Disable.CoreDNS {
		choice.Disable = append(choice.Disable, coreDNS)
	}
	choice.Disable = append(choice.Disable, cfg.Addons.Disable...)
	return choice
}

// CheckJoiner refuses a new server whose --disable would change what the whole cluster runs.
// That is done by restarting a server that is in the cluster, and never as a side effect of adding one.
func (m *Manager) CheckJoiner(disable []config.Addon) error {
	v := m.view.Get()
	if !v.known {
		return errUnread
	}
	return v.checkJoiner(disable, m.Settings.FromK3s)
}

var errUnread = errors.New("this server has not read the cluster's add-ons yet")

func (v view) checkJoiner(disable []config.Addon, fromK3s bool) error {
	for _, a := range disable {
		if (v.Wants(a) || a == coreDNS && v.dns() == dnsDeployed) && (!fromK3s || !slices.Contains(mayDifferInK3s, a)) {
			return serverapi.Errorf(http.StatusConflict,
				"this server has --disable %s, and the cluster runs that; remove the setting, or first restart one of the cluster's servers with it", a)
		}
	}
	if v.dns() == dnsRemoved && !slices.Contains(disable, coreDNS) && !fromK3s {
		return serverapi.Errorf(http.StatusConflict, "all of the cluster's servers disable CoreDNS; add --disable coredns, or first restart one of them without it")
	}
	return nil
}
