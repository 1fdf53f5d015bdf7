package addons

import (
	"context"
	"reflect"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/addons/metricsapi"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/kube"
)

// settleLimit is how long a server's kubelet waits for a leader to deploy what NetworkPolicies need.
const settleLimit = 10 * time.Second

// Values are what a Manager needs.
type Values struct {
	Config   *config.Server
	Settings config.Shared
	Cluster  *cluster.Cluster
	Kube     *kube.Clients
}

// A Manager runs one server's share of the add-ons.
type Manager struct {
	Values
	volumes *localpath.Controller
	metrics *metricsapi.API
	// view stays as it was while etcd is away.
	view     watched.Value[view]
	otherDNS logging.Once
}

type view struct {
	State
	known   bool
	servers []model.Server
}

// NewManager returns a Manager.
func NewManager(v Values) *Manager {
	return &Manager{Values: v, volumes: &localpath.Controller{Kube: v.Kube, Configured: v.Config.StoragePath}, metrics: &metricsapi.API{Kube: v.Kube}}
}

func (m *Manager) dir() datadir.Dir { return datadir.Dir(m.Config.DataDir) }

// Follow keeps this server's settings on record, and its view current, until ctx ends.
func (m *Manager) Follow(ctx context.Context) {
	loop := run.Loop{Name: "record this server's add-ons yet", Every: time.Hour, Retry: deployPause, Wake: m.Cluster.Records.Changed}
	loop.Run(ctx, func(ctx context.Context) error {
		records := m.Cluster.Records.Get()
		if records == nil {
			return nil
		}
		last := m.view.Get()
		v, write, err := last.takeIn(records, m.Config.Name, ChoiceOf(m.Config), m.Settings)
		if err != nil {
			return err
		}
		if !reflect.DeepEqual(v, last) {
			m.view.Set(v)
		}
		if !write {
			return nil
		}
		// Not Update: the state rests on the list of servers, so a conflict needs a fresh copy of all records.
		return Record.Swap(ctx, m.Cluster.Etcd, records[string(Record)].GetModRevision(), v.State)
	})
}

// Runs returns whether an add-on does.
func (m *Manager) Runs(a config.Addon) run.Source[bool] {
	return func() (bool, <-chan struct{}) {
		v, changed := m.view.Watch()
		return v.Runs(a), changed
	}
}

// AwaitPolicies returns once it is known whether NetworkPolicies are enforced.
func (m *Manager) AwaitPolicies(ctx context.Context) {
	_, _ = m.view.Await(ctx, func(v view) bool { return v.known })
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	_, _ = m.view.Await(ctx, func(v view) bool { return !v.Wants(config.NetworkPolicy) || v.Phases[config.NetworkPolicy] != Phase{} })
}

// Run runs what every server does for the add-ons that are on, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	var rows sync.WaitGroup
	defer rows.Wait()
	for _, r := range m.table() {
		if r.onServers != nil {
			rows.Go(func() { run.While(ctx, m.Runs(r.word), func(ctx context.Context, _ bool) { r.onServers(ctx) }) })
		}
	}
}
