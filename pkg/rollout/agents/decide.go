package agents

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/rollout/upgrade"
)

// The reasons of the Progressing condition.
const (
	reasonUpgrading health.Reason = "UpgradingAgents"
	reasonOff       health.Reason = "AgentsOff"
	reasonFailed    health.Reason = "AgentUpgradeFailed"
)

// A stage is how far an agent has come in its turn.
type stage string

const (
	fetching   stage = "fetching"
	draining   stage = "draining"
	restarting stage = "restarting"
)

// rollout is the leaders' shared memory of whose turn it is. It is the zero value while it is nobody's.
type rollout struct {
	Target release.Target   `json:"target,omitzero"`
	Turns  map[string]stage `json:"turns,omitempty"`
}

// agent is all that is known of one.
type agent struct {
	Report
	// ready is its Node's condition.
	ready bool
	// undrained says what keeps its Node from being empty. It is set for the agents that are draining.
	undrained string
}

// view is everything that the next step rests on.
type view struct {
	spec   api.Spec
	target release.Target
	// reached is the version that all servers have reached.
	reached string
	rollout rollout
	agents  map[string]agent
}

func (v view) behind(a agent) bool {
	return release.Older(a.Release.Running.Quorate, v.target.Version) || a.Release.OnTrial
}

// obstacle is what an agent has said against the target.
func (v view) obstacle(a agent) *release.Obstacle {
	if a.Target != v.target.Version {
		return nil
	}
	return a.Release.Obstacle
}

// next returns the rollout's next state, and where it stands. That is nil once no agent is behind.
func (v view) next() (rollout, *health.Progress) {
	if !v.spec.Agents.Upgrade || v.target.Version == "" {
		return rollout{}, nil
	}
	var waiting, off, unheard []string
	turns := map[string]stage{}
	for _, node := range slices.Sorted(maps.Keys(v.agents)) {
		a, turn := v.agents[node], v.rollout.Turns[node]
		switch {
		case !v.behind(a):
		// One that is silent after its restart may be broken, and so keeps its turn.
		case turn != "" && v.rollout.Target.Version == v.target.Version && (a.ready || turn == restarting):
			turns[node] = v.advance(turn, a)
		case !a.ready:
			off = append(off, node)
		case !a.Made():
			unheard = append(unheard, node)
		default:
			waiting = append(waiting, node)
		}
	}
	failure := v.failure(turns)
	// A kubelet must never be newer than an API server.
	serversFirst := release.Older(v.reached, v.target.Version)
	for failure == nil && !v.spec.Paused && !serversFirst && len(waiting) > 0 && len(turns) < int(max(1, v.spec.Agents.MaxUnavailable)) {
		turns[waiting[0]], waiting = fetching, waiting[1:]
	}
	var next rollout
	if len(turns) > 0 {
		next = rollout{v.target, turns}
	}
	switch left := len(turns) + len(waiting); {
	case failure != nil:
		return next, failure
	case left > 0 && v.spec.Paused:
		return next, progress(health.Reason(upgrade.ReasonPaused), true, "%d agents are to change their version, and spec.paused is set", left)
	case left > 0 && serversFirst:
		return next, progress(reasonUpgrading, false, "agents follow once all servers have reached %s", v.target.Version)
	case left > 0:
		return next, progress(reasonUpgrading, false, "%s; agents left: %d", v.describe(turns), left)
	case len(unheard) > 0:
		return next, progress(reasonUpgrading, false, "waiting for the first report of the agent on %s", listing.Short(unheard))
	case len(off) > 0:
		return next, progress(reasonOff, false, "%s will get %s once Ready again", listing.Short(off), v.target.Version)
	}
	return next, nil
}

func (v view) advance(turn stage, a agent) stage {
	staged := a.Target == v.target.Version && a.Release.Staged.Quorate == v.target.Version
	switch {
	case v.spec.Paused, v.obstacle(a) != nil:
		return turn
	case turn == fetching && staged && v.spec.Agents.Drain:
		return draining
	case turn == fetching && staged, turn == draining && (a.undrained == "" || !v.spec.Agents.Drain):
		return restarting
	}
	return turn
}

func (v view) failure(turns map[string]stage) *health.Progress {
	for _, node := range slices.Sorted(maps.Keys(turns)) {
		a := v.agents[node]
		switch o := v.obstacle(a); {
		case o == nil:
		case o.Reason == release.ReasonCrashed:
			return progress(reasonFailed, true, "%s did not become Ready on %s, and is back on %s; read its log, and to try again "+
				"set spec.agents.upgrade to false, and ten seconds later to true", node, v.target.Version, a.Release.Running.Quorate)
		default:
			return progress(reasonFailed, true, "%s: %s", node, o.Message)
		}
	}
	return nil
}

func (v view) describe(turns map[string]stage) string {
	node := slices.Min(slices.Collect(maps.Keys(turns)))
	switch turns[node] {
	case fetching:
		return fmt.Sprintf("%s is fetching and verifying %s", node, v.target.Version)
	case draining:
		return fmt.Sprintf("draining %s: %s", node, cmp.Or(v.agents[node].undrained, "evicting its Pods"))
	}
	return fmt.Sprintf("waiting for %s to be Ready on %s", node, v.target.Version)
}

// cordons reports whether an agent's Node should take no Pods because of its turn.
func (v view) cordons(r rollout, node string) bool {
	turn := r.Turns[node]
	return v.spec.Agents.Drain && (turn == draining || turn == restarting) && v.obstacle(v.agents[node]) == nil
}

func progress(reason health.Reason, halted bool, format string, args ...any) *health.Progress {
	return &health.Progress{Reason: reason, Message: fmt.Sprintf(format, args...), Halted: halted}
}
