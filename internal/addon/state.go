package addon

import (
	"maps"
	"slices"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/config"
)

// Record holds the State. Being in etcd, it goes with every backup, copy and move.
var Record = cluster.Record[State](cluster.Prefix + "addons")

// State says which add-ons a cluster has. The zero value is that of a cluster from before there were any.
type State struct {
	// Enabled grows by the servers' --enable, and stays so when the flag goes.
	Enabled []config.Addon `json:"enabled,omitempty"`
	// DisabledBy holds each server's --disable, by Node name. One server's is enough to turn an add-on off.
	DisabledBy map[string][]config.Addon `json:"disabledBy,omitempty"`
	// Phases has an entry for each add-on that may have objects in the cluster. The leader writes them.
	Phases map[config.Addon]Phase `json:"phases,omitempty"`
}

// A Phase is how far an add-on has come. The zero value means that its objects are being deployed.
type Phase struct {
	Running bool `json:"running,omitempty"`
	// Blocker is why it must not run, and Remedy what to do about that.
	Blocker string `json:"blocker,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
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
// the operator may have put their own software in its place.
func (s State) With(node string, choice config.AddonChoice, servers []string) State {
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
		case slices.Contains(servers, other):
			disable(other, disabled)
		default:
			next.Enabled = slices.DeleteFunc(next.Enabled, func(a config.Addon) bool { return slices.Contains(disabled, a) })
		}
	}
	next.Enabled = slices.Compact(slices.Sorted(slices.Values(append(next.Enabled, choice.Enable...))))
	if len(choice.Disable) > 0 {
		disable(node, choice.Disable)
	}
	return next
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
