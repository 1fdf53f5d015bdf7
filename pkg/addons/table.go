package addons

import (
	"context"
	"fmt"

	"quorate.dev/quorate/pkg/addons/helmchart"
	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/addons/metricsapi"
	"quorate.dev/quorate/pkg/addons/netpol"
	"quorate.dev/quorate/pkg/addons/servicelb"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster/clustercopy"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/kube"
)

// A row describes one add-on. All but its word and its objects are optional.
type row struct {
	word config.Addon
	// objects returns YAML.
	objects func([]model.Server) string
	// blocker returns a Phase with one if these servers cannot run it.
	blocker func([]model.Server) Phase
	// onLeader and onServers run for as long as it does.
	onLeader, onServers func(context.Context)
	// withdraw undoes what onLeader has written to users' objects.
	withdraw func(context.Context, *kube.Clients) error
}

func fixed(objects string) func([]model.Server) string {
	return func([]model.Server) string { return objects }
}

// table lists the add-ons. Policies are enforced, and volumes' folders made, by each node.
func (m *Manager) table() []row {
	charts := &helmchart.Controller{Kube: m.Kube, Static: m.static(), Kubeconfig: m.dir().AdminKubeconfig(), Scratch: m.dir().Path("server", "run", "helm")}
	balancers := &servicelb.Controller{Kube: m.Kube, Servers: func() []model.Server { return m.view.Get().servers }}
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
func metricsBlocker(servers []model.Server) Phase {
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
