// Package addons keeps what quorate itself puts into a cluster. table.go lists all of it.
//
// A Manager deploys the basic objects that every cluster gets: the CRD, the admission policies and CoreDNS. It also runs
// the add-ons, which are on or off for the whole cluster, and which never take over an object of the operator's.
package addons

import (
	"context"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/addons/builtin"
	"quorate.dev/quorate/pkg/addons/coredns"
	"quorate.dev/quorate/pkg/addons/helmchart"
	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/addons/metricsapi"
	"quorate.dev/quorate/pkg/addons/netpol"
	"quorate.dev/quorate/pkg/addons/servicelb"
	"quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster/clustercopy"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/kube"
)

// basics lists what every cluster has, in order. Each server deploys them as it starts.
func (m *Manager) basics() []applier.Set {
	return []applier.Set{
		{Kube: m.Kube, Name: "node-policy", YAML: builtin.NodePolicy()},
		{Kube: m.Kube, Name: "crds", YAML: string(v1alpha1.CRD)},
		{Kube: m.Kube, Name: "size-policy", YAML: builtin.SizePolicy},
		// Also with helm-controller off: what was written meanwhile would count as an administrator's.
		{Kube: m.Kube, Name: "helm-authors", YAML: helmchart.Policies},
		{Kube: m.Kube, Name: "flannel", YAML: builtin.FlannelAccess()},
	}
}

// dns follows the basics, unless the servers disable it.
func (m *Manager) dns() applier.Set {
	return applier.Set{Kube: m.Kube, Name: "coredns", YAML: coredns.Objects(m.Config.Network.ClusterDomain, m.Config.Network.ClusterDNS)}
}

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
	hold := clustercopy.Hold{IsCopy: m.Settings.CopyOf != "", Records: &m.Cluster.Records}
	return []row{
		{word: config.NetworkPolicy, objects: fixed(netpol.Objects)},
		{word: config.LocalStorage, objects: fixed(localpath.Objects), onServers: hold.After(m.runVolumes)},
		{word: config.ServiceLB, objects: servicelb.Objects, onLeader: balancers.Run, withdraw: servicelb.Withdraw},
		{word: config.MetricsServer, objects: fixed(metricsapi.Objects), blocker: metricsBlocker, onServers: m.scrape},
		{word: config.HelmController, objects: fixed(helmchart.Objects), onLeader: hold.After(charts.Run), withdraw: helmchart.Withdraw},
	}
}
