package addons

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/addons/metricsapi"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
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
	var trouble logging.Once
	for {
		records, changed := m.Cluster.Records.Watch()
		pause := time.Hour
		if records != nil {
			if err := m.takeIn(ctx, records); err != nil && !errors.Is(err, cluster.ErrConflict) && ctx.Err() == nil {
				trouble.Warnf("Cannot record this server's add-ons yet: %v", err)
				pause = deployPause
			}
		}
		if !watched.Pause(ctx, pause, changed) {
			return
		}
	}
}

func (m *Manager) takeIn(ctx context.Context, records mirror.Copy) error {
	v := view{known: true}
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if !cluster.IsServerKey(key) {
			continue
		}
		if s, ok := mirror.Get[model.Server](records, key); ok {
			v.servers = append(v.servers, s)
		}
	}
	stored, readable := mirror.Get[State](records, string(Record))
	kv, state := records[string(Record)], stored
	switch last := m.view.Get(); {
	case kv != nil && !readable:
		return fmt.Errorf("etcd key %s is damaged; delete it, and a server that was running before writes it again", Record)
	case kv == nil && last.known: // a key that was deleted turns nothing off
		state = last.State
	case kv == nil && m.Settings.FoundedWithAddons:
		state.Enabled = config.AllAddons
	}
	if m.Settings.Flannel == config.FlannelNone {
		state.Enabled = slices.DeleteFunc(slices.Clone(state.Enabled), func(a config.Addon) bool { return a == config.NetworkPolicy })
	}
	self := model.Server{Node: m.Config.Name}
	registered := slices.IndexFunc(v.servers, func(s model.Server) bool { return s.Node == self.Node })
	if registered >= 0 {
		self = v.servers[registered]
	}
	if v.State = state.With(self, ChoiceOf(m.Config), v.servers); !reflect.DeepEqual(v, m.view.Get()) {
		m.view.Set(v)
	}
	// Others would take a server that is not registered for one that is gone.
	if registered < 0 || equality.Semantic.DeepEqual(v.State, stored) {
		return nil
	}
	return Record.Swap(ctx, m.Cluster.Etcd, kv.GetModRevision(), v.State)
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
