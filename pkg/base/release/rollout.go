package release

import (
	"cmp"
	"slices"
	"strings"
)

// Reason says in one word where a rollout stands.
type Reason string

// Reasons for a rollout that is under way.
const (
	ReasonFetching   Reason = "Fetching"
	ReasonSnapshot   Reason = "TakingSnapshot"
	ReasonRestarting Reason = "Restarting"
)

// Reasons for one that has halted. It goes on by itself once the cause is gone.
const (
	ReasonPaused         Reason = "Paused"
	ReasonUnhealthy      Reason = "ServerUnhealthy"
	ReasonRefused        Reason = "VersionRefused"
	ReasonNoSource       Reason = "NoReleaseSource"
	ReasonUnusable       Reason = "ReleaseUnusable"
	ReasonCrashed        Reason = "ReleaseCrashed"
	ReasonSnapshotFailed Reason = "SnapshotFailed"
)

// Halts reports whether the reason is one that an operator has to look into.
func (r Reason) Halts() bool {
	return r != ReasonFetching && r != ReasonSnapshot && r != ReasonRestarting
}

// Rank orders the servers of a rollout.
type Rank int

// The ranks, in the order in which they restart.
const (
	Memberless Rank = iota
	Follower
	Leader
)

// Server is one server of a rollout.
type Server struct {
	Node   string
	Rank   Rank
	Target string
	// Report has the versions last on record, and is Unready, for a server that does not answer.
	Report
}

func (s Server) pending() bool { return s.Target != "" && s.Target != s.Running.Quorate }

// Rollout is the leaders' shared memory of a rollout that has begun.
type Rollout struct {
	// Goal names the targets for which a snapshot has been taken.
	Goal string `json:"goal,omitempty"`
	// Restarting is the Node that was last told to restart.
	Restarting string `json:"restarting,omitempty"`
}

// Kubelet is a Node's name and Kubernetes version.
type Kubelet struct{ Node, Version string }

// maxSkew is how many minor versions a kubelet may be behind the API servers.
const maxSkew = 3

// tooOldFor reports whether the kubelet may not run with API servers of a version.
func (k Kubelet) tooOldFor(kubernetes string) bool {
	own, ownErr := parse(k.Version)
	servers, err := parse(kubernetes)
	return ownErr == nil && err == nil && servers.Major() == own.Major() && servers.Minor() > own.Minor()+maxSkew
}

// View is everything that a rollout's next step rests on.
type View struct {
	Servers []Server
	// MinVersion is what all servers have reached.
	MinVersion Versions
	Rollout    Rollout
	Paused     bool
	// Overdue is set once the last restart has taken too long.
	Overdue bool
	// Oldest is the agent with the oldest kubelet, if there is any.
	Oldest Kubelet
}

// Goal names the view's targets.
func (v View) Goal() (goal string) {
	var targets []string
	for _, s := range v.Servers {
		targets = append(targets, s.Target)
	}
	slices.Sort(targets)
	return strings.TrimSpace(strings.Join(slices.Compact(targets), " "))
}

// A Step is where a rollout stands, and so what the leader does next.
type Step struct {
	Obstacle
	// Restart is the Node to restart now, if any.
	Restart string
}

// Next returns the next step, or nil once every server runs its target.
func Next(v View) *Step {
	wait := func(reason Reason, format string, args ...any) *Step {
		return &Step{Obstacle: *obstacle(reason, format, args...)}
	}
	pending := slices.DeleteFunc(slices.Clone(v.Servers), func(s Server) bool { return !s.pending() })
	for _, s := range v.Servers {
		if s.Node != v.Rollout.Restarting || s.Unready == "" {
			continue
		}
		if s.OnTrial && s.pending() && s.Staged.Quorate == s.Target && !Older(s.Target, v.MinVersion.Quorate) && Older(s.Target, s.Running.Quorate) {
			return &Step{*obstacle(ReasonRestarting, "taking %s back to %s", s.Node, s.Target), s.Node}
		}
		if v.Overdue {
			return wait(ReasonUnhealthy, "%s has not become healthy after its restart: %s; read its log", s.Node, s.Unready)
		}
		return wait(ReasonRestarting, "waiting for %s to be healthy again", s.Node)
	}
	if len(pending) == 0 {
		return nil
	}
	if v.Paused {
		return wait(ReasonPaused, "%d servers are to change their version, and spec.paused is set", len(pending))
	}
	for _, s := range pending {
		if err := Check(v.MinVersion, Versions{s.Target, cmp.Or(s.Staged.Kubernetes, v.MinVersion.Kubernetes), cmp.Or(s.Staged.Etcd, v.MinVersion.Etcd)}); err != nil {
			return wait(ReasonRefused, "%v", err)
		} else if v.Oldest.tooOldFor(s.Staged.Kubernetes) {
			return wait(ReasonRefused, "the kubelet on %s is %s, more than %d minor versions behind Kubernetes %s; set spec.version back until that agent is upgraded, or delete its Node",
				v.Oldest.Node, v.Oldest.Version, maxSkew, s.Staged.Kubernetes)
		} else if s.Obstacle != nil {
			return wait(s.Obstacle.Reason, "%s: %s", s.Node, s.Obstacle.Message)
		}
	}
	for _, s := range v.Servers {
		if s.Unready != "" {
			return wait(ReasonUnhealthy, "%s: %s; bring it back, or delete its Node", s.Node, s.Unready)
		}
	}
	if i := slices.IndexFunc(pending, func(s Server) bool { return s.Staged.Quorate != s.Target }); i >= 0 {
		return wait(ReasonFetching, "%s is fetching and verifying %s", pending[i].Node, pending[i].Target)
	}
	if v.Rollout.Goal != v.Goal() {
		return wait(ReasonSnapshot, "taking a snapshot before the first restart")
	}
	// An order that the last leader gave may still be on its way, so that server comes first.
	order := func(s Server) int {
		if s.Node == v.Rollout.Restarting {
			return -1
		}
		return int(s.Rank)
	}
	next := slices.MinFunc(pending, func(a, b Server) int { return cmp.Or(cmp.Compare(order(a), order(b)), cmp.Compare(a.Node, b.Node)) })
	step := wait(ReasonRestarting, "restarting %s as %s; servers left: %d", next.Node, next.Target, len(pending))
	step.Restart = next.Node
	return step
}
