package addon

import (
	"context"
	"fmt"

	"quorate.dev/quorate/internal/clustercopy"
	"quorate.dev/quorate/internal/helmchart"
	"quorate.dev/quorate/internal/localpath"
	"quorate.dev/quorate/internal/metricsapi"
	"quorate.dev/quorate/internal/netpol"
	"quorate.dev/quorate/internal/servicelb"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/serverapi"
)

// A row describes one add-on. All but its word and its objects are optional.
type row struct {
	word config.Addon
	// objects returns YAML.
	objects func([]serverapi.Server) string
	// blocker returns a Phase with one if these servers cannot run it.
	blocker func([]serverapi.Server) Phase
	// onLeader and onServers run for as long as it does.
	onLeader, onServers func(context.Context)
	// withdraw undoes what onLeader has written to users' objects.
	withdraw func(context.Context, *kube.Clients) error
}

func fixed(objects string) func([]serverapi.Server) string {
	return func([]serverapi.Server) string { return objects }
}

// table lists the add-ons. Policies are enforced, and volumes' folders made, by each node.
func (m *Manager) table() []row {
	charts := &helmchart.Controller{Kube: m.Kube, Static: m.static(), Kubeconfig: m.dir().AdminKubeconfig(), Scratch: m.dir().Path("server", "run", "helm")}
	balancers := &servicelb.Controller{Kube: m.Kube, Servers: func() []serverapi.Server { return m.view.Get().servers }}
	hold := clustercopy.Hold{Cluster: m.Cluster, Settings: m.Settings}
	return []row{
		{word: config.NetworkPolicy, objects: fixed(netpol.Objects)},
		{word: config.LocalStorage, objects: fixed(localpath.Objects), onServers: hold.After(m.runVolumes)},
		{word: config.ServiceLB, objects: servicelb.Objects, onLeader: balancers.Run, withdraw: servicelb.Withdraw},
		{word: config.MetricsServer, objects: fixed(metricsapi.Objects), blocker: metricsBlocker, onServers: m.scrape},
		{word: config.HelmController, objects: fixed(helmchart.Objects), onLeader: hold.After(charts.Run), withdraw: helmchart.Withdraw},
	}
}

// metricsBlocker sees to it that all API servers can answer. One that cannot marks the API as down for all, which holds up deleting namespaces.
func metricsBlocker(servers []serverapi.Server) Phase {
	for _, s := range servers {
		if s.API != "" && !s.Metrics {
			return Phase{
				Blocker: fmt.Sprintf("the API server of %s cannot answer the metrics API", s.Node),
				Remedy:  "upgrade that server; if it has an egress selector, run your own metrics-server and set --disable metrics-server",
			}
		}
	}
	return Phase{}
}
