package addons

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
)

// takeIn returns the view that follows from the records and one server's settings, and whether its State is to be written.
func (v view) takeIn(records mirror.Copy, node string, choice config.AddonChoice, shared config.Shared) (next view, write bool, err error) {
	next.known = true
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if !cluster.Servers.Has(key) {
			continue
		}
		if s, ok := cluster.Record[model.Server](key).Cached(records); ok { // a damaged entry holds up no add-on
			next.servers = append(next.servers, s)
		}
	}
	stored, readable := Record.Cached(records)
	state := stored
	switch exists := records[string(Record)] != nil; {
	case exists && !readable:
		return v, false, fmt.Errorf("etcd key %s is damaged; delete it, and a server that was running before writes it again", Record)
	case !exists && v.known: // a key that was deleted turns nothing off
		state = v.State
	case !exists && shared.FoundedWithAddons:
		state.Enabled = config.AllAddons
	}
	if shared.Flannel == config.FlannelNone {
		state.Enabled = slices.DeleteFunc(slices.Clone(state.Enabled), func(a config.Addon) bool { return a == config.NetworkPolicy })
	}
	self := model.Server{Node: node}
	registered := slices.IndexFunc(next.servers, func(s model.Server) bool { return s.Node == node })
	if registered >= 0 {
		self = next.servers[registered]
	}
	next.State = state.With(self, choice, next.servers)
	// Others would take a server that is not registered for one that is gone.
	return next, registered >= 0 && !equality.Semantic.DeepEqual(next.State, stored), nil
}

// next returns the phase that a wanted add-on is to reach. Another's object keeps it from starting, but never stops it.
func (r row) next(now Phase, servers []model.Server, conflict applier.Conflict) Phase {
	next := Phase{Running: true}
	if conflict.Object != "" {
		remedy := fmt.Sprintf("to keep your own software, set --disable %s; otherwise stop that, and %s", r.word, conflict.HandOver)
		if !now.Running {
			return Phase{Blocker: conflict.Object + " is not quorate's", Remedy: remedy}
		}
		next.Foreign, next.Remedy = conflict.Object, remedy
	}
	if r.blocker != nil {
		return cmp.Or(r.blocker(servers), next)
	}
	return next
}

// takesPhase reports whether a phase, or nil for none, is to be recorded. The leader's view may be behind, so
// an add-on that runs already does not go back to being deployed.
func (s State) takesPhase(a config.Addon, phase *Phase) bool {
	old, begun := s.Phases[a]
	if phase == nil {
		return begun
	}
	return !begun || *phase != old && (*phase != Phase{} || !old.Running)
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
