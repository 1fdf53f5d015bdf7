package addons

import (
	"maps"
	"slices"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
)

// Record holds the State. Being in etcd, it goes with every backup, copy and move.
var Record = cluster.Record[State](cluster.Prefix + "addons")

// State says which add-ons a cluster has. The zero value is that of a cluster from before there were any.
type State struct {
	// Enabled grows by the servers' --enable, and stays so when the flag goes.
	Enabled []config.Addon `json:"enabled,omitempty"`
	// DisabledBy holds each server's --disable, by Node name. One server's is enough to turn an add-on off.
	// It also has the word coreDNS, which takes all servers'.
	DisabledBy map[string][]config.Addon `json:"disabledBy,omitempty"`
	// EnforcedBy holds the IDs of the servers that have had NetworkPolicies on, and do not disable them.
	EnforcedBy []string `json:"enforcedBy,omitempty"`
	// Phases has an entry for each add-on that may have objects in the cluster. The leader writes them.
	Phases map[config.Addon]Phase `json:"phases,omitempty"`
}

// A Phase is how far an add-on has come. The zero value means that its objects are being deployed.
type Phase struct {
	Running bool `json:"running,omitempty"`
	// Blocker is why it must not run, and Remedy what to do about that.
	Blocker string `json:"blocker,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
	// Foreign names an object that someone else has taken over while the add-on ran. Remedy is then for that.
	Foreign string `json:"foreign,omitempty"`
}

// Wants reports whether the servers' settings ask for an add-on.
func (s State) Wants(a config.Addon) bool {
	return slices.Contains(s.Enabled, a) && len(s.disablers(a)) == 0
}

// Runs reports whether an add-on is wanted, and has its objects.
func (s State) Runs(a config.Addon) bool { return s.Wants(a) && s.Phases[a].Running }

func (s State) disablers(a config.Addon) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.DisabledBy)), func(node string) bool { return !slices.Contains(s.DisabledBy[node], a) })
}

// With returns the state that takes in one server's settings. servers names all that are registered.
//
// What a server has disabled stays off when that server is gone, as after a restore on another host:
// the operator may have put their own software in its place. NetworkPolicies are the exception, if a server
// remains that has had them on: nothing but a --disable may keep Pods open there.
func (s State) With(self model.Server, choice config.AddonChoice, servers []model.Server) State {
	node := self.Node
	next := State{Enabled: slices.Clone(s.Enabled), Phases: s.Phases}
	disable := func(node string, addons []config.Addon) {
		if next.DisabledBy == nil {
			next.DisabledBy = map[string][]config.Addon{}
		}
		next.DisabledBy[node] = addons
	}
	for other, disabled := range s.DisabledBy {
		switch {
		case other == node:
		case slices.ContainsFunc(servers, func(e model.Server) bool { return e.Node == other }):
			disable(other, disabled)
		default:
			next.Enabled = slices.DeleteFunc(next.Enabled, func(a config.Addon) bool { return slices.Contains(disabled, a) })
		}
	}
	if len(choice.Disable) > 0 {
		disable(node, choice.Disable)
	}
	next = next.enabling(choice.Enable...)

	for _, e := range servers {
		if e.ID != self.ID && slices.Contains(s.EnforcedBy, e.ID) {
			next.EnforcedBy = append(next.EnforcedBy, e.ID)
		}
	}
	if next.Wants(config.NetworkPolicy) || slices.Contains(s.EnforcedBy, self.ID) && !slices.Contains(choice.Disable, config.NetworkPolicy) {
		next = next.enabling(config.NetworkPolicy)
		next.EnforcedBy = append(next.EnforcedBy, self.ID)
	}
	slices.Sort(next.EnforcedBy)
	return next
}

func (s State) enabling(addons ...config.Addon) State {
	s.Enabled = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Enabled, addons))))
	return s
}

// withPhase returns the state with an add-on's phase set, or taken out for nil.
func (s State) withPhase(a config.Addon, phase *Phase) State {
	phases := map[config.Addon]Phase{}
	maps.Copy(phases, s.Phases)
	if delete(phases, a); phase != nil {
		phases[a] = *phase
	}
	s.Phases = phases
	return s
}
