// Package upgrade decides how the servers change their version, one at a time. It does no I/O and reads no clock.
package upgrade

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/rollout/restart"
)

// Reasons for an upgrade that is under way.
const (
	ReasonFetching   release.Reason = "Fetching"
	ReasonSnapshot   release.Reason = "TakingSnapshot"
	ReasonRestarting release.Reason = "Restarting"
)

// Reasons for one that has halted, besides those that a host reports. It goes on by itself once the cause is gone.
const (
	ReasonPaused         release.Reason = "Paused"
	ReasonUnhealthy      release.Reason = "ServerUnhealthy"
	ReasonSnapshotFailed release.Reason = "SnapshotFailed"
)

const unhealthyMember = "its member is not a healthy voter"

// Server is one server of an upgrade.
type Server struct {
	Node   string
	Target string
	// Report has the versions last on record, and is Unready, for a server that does not answer.
	release.Report
}

func (s Server) pending() bool { return s.Target != "" && s.Target != s.Running.Quorate }

// Kubelet is a Node's name and Kubernetes version.
type Kubelet struct{ Node, Version string }

// View is everything that an upgrade's next step rests on.
type View struct {
	// Turns were read before the servers were asked and the members probed.
	Turns   restart.Turns
	Servers []Server
	Members quorum.Members
	Leader  quorum.ID
	// MinVersion is what all servers have reached.
	MinVersion release.Versions
	Paused     bool
	// Overdue is set once the same Node has been the one restarting for longer than restart.StuckAfter.
	Overdue bool
	// Oldest is the agent with the oldest kubelet, if there is any.
	Oldest Kubelet
}

// A Step is where an upgrade stands, and so what the leader does next.
type Step struct {
	Reason  release.Reason
	Message string
	// Restart is the Node to restart now, if any.
	Restart string
}

// Halted reports whether an operator has to look into it.
func (s Step) Halted() bool {
	return s.Reason != ReasonFetching && s.Reason != ReasonSnapshot && s.Reason != ReasonRestarting
}

func say(reason release.Reason, format string, args ...any) *Step {
	return &Step{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Next returns the next step, or nil once every server runs its target.
func (v View) Next() *Step {
	if step := v.awaitRestart(); step != nil {
		return step
	}
	pending := slices.DeleteFunc(slices.Clone(v.Servers), func(s Server) bool { return !s.pending() })
	if len(pending) == 0 {
		return nil
	}
	if v.Paused {
		return say(ReasonPaused, "%d servers are to change their version, and spec.paused is set", len(pending))
	}
	next := v.first(pending)
	if step := cmp.Or(v.checkTargets(pending), v.checkHealth(next.Node)); step != nil {
		return step
	}
	if i := slices.IndexFunc(pending, func(s Server) bool { return s.Staged.Quorate != s.Target }); i >= 0 {
		return say(ReasonFetching, "%s is fetching and verifying %s", pending[i].Node, pending[i].Target)
	}
	if v.Turns.Upgrade.Goal != v.goal() {
		return say(ReasonSnapshot, "taking a snapshot before the first restart")
	}
	return v.order(next.Node, "restarting %s as %s; servers left: %d", next.Node, next.Target, len(pending))
}

// Record returns the record that goes with a step, and whether to write it. The leader does that
// after the snapshot, if the step is to take one, and before it gives the order to restart.
func (v View) Record(step *Step) (next restart.Upgrade, write bool) {
	switch next = v.Turns.Upgrade; {
	case step == nil:
		next = restart.Upgrade{Cluster: next.Cluster}
	case step.Reason == ReasonSnapshot:
		next.Goal = v.goal()
	case step.Restart != "":
		s, _ := v.server(step.Restart)
		next.Restarting, next.As = s.Node, s.Target
		return next, true
	}
	return next, next != v.Turns.Upgrade
}

// goal names the view's targets.
func (v View) goal() string {
	var targets []string
	for _, s := range v.Servers {
		targets = append(targets, s.Target)
	}
	slices.Sort(targets)
	return strings.TrimSpace(strings.Join(slices.Compact(targets), " "))
}

// awaitRestart returns nil once the server that was last told to restart is healthy.
func (v View) awaitRestart() *Step {
	s, found := v.server(v.Turns.Upgrade.Restarting)
	if !found {
		return nil
	}
	unready := s.Unready
	if slices.ContainsFunc(v.Members, func(m quorum.Member) bool { return m.Node() == s.Node && (!m.Dependable() || m.Learner) }) {
		unready = cmp.Or(unready, unhealthyMember)
	}
	switch {
	case unready == "" && v.orderMayArrive(s):
	case unready == "":
		return nil
	case s.OnTrial && s.Staged.Quorate == s.Target && release.Older(s.Target, s.Running.Quorate) && !release.Older(s.Target, v.MinVersion.Quorate) && s.pending():
		return cmp.Or(v.checkStop(s.Node, restart.ForTakingBack), v.order(s.Node, "taking %s back to %s", s.Node, s.Target))
	case v.Overdue:
		return say(ReasonUnhealthy, "%s has not become healthy after its restart: %s; read its log", s.Node, unready)
	}
	return say(ReasonRestarting, "waiting for %s to be healthy again", s.Node)
}

// orderMayArrive reports whether the last order may still restart a server that the spec no longer asks to change.
// One that is still to change needs no such wait, as it goes first.
func (v View) orderMayArrive(s Server) bool {
	as := v.Turns.Upgrade.As
	return !s.pending() && as != "" && as != s.Running.Quorate && v.Turns.UpgradeAge < restart.TurnTime
}

func (v View) checkTargets(pending []Server) *Step {
	for _, s := range pending {
		target := release.Versions{
			Quorate:    s.Target,
			Kubernetes: cmp.Or(s.Staged.Kubernetes, v.MinVersion.Kubernetes),
			Etcd:       cmp.Or(s.Staged.Etcd, v.MinVersion.Etcd),
		}
		switch err := release.Check(v.MinVersion, target); {
		case err != nil:
			return say(release.ReasonRefused, "%v", err)
		case release.KubeletTooOld(v.Oldest.Version, s.Staged.Kubernetes):
			return say(release.ReasonRefused, "the kubelet on %s is %s, more than %d minor versions behind Kubernetes %s; "+
				"set spec.version back until that agent is upgraded, or delete its Node", v.Oldest.Node, v.Oldest.Version, release.MaxSkew, s.Staged.Kubernetes)
		case s.Obstacle != nil:
			return say(s.Obstacle.Reason, "%s: %s", s.Node, s.Obstacle.Message)
		}
	}
	return nil
}

func (v View) checkHealth(next string) *Step {
	for _, s := range v.Servers {
		if s.Unready != "" {
			return unhealthy(s.Node, s.Unready)
		}
	}
	return v.checkStop(next, restart.ForUpgrade)
}

func (v View) checkStop(node string, o restart.Options) *Step {
	refusal := restart.MayStop(restart.Cluster{Members: v.Members}, node, o)
	if refusal == nil {
		return nil
	} else if refusal.Brief {
		return say(ReasonRestarting, "%s", refusal.Message)
	}
	s, _ := v.server(refusal.Member.Node())
	return unhealthy(cmp.Or(s.Node, refusal.Member.String()), unhealthyMember)
}

func unhealthy(name, why string) *Step {
	return say(ReasonUnhealthy, "%s: %s; bring it back, or delete its Node", name, why)
}

func (v View) first(pending []Server) Server {
	candidates := make([]restart.Candidate, len(pending))
	for i, s := range pending {
		m, listed := v.Members.OfNode(s.Node)
		candidates[i] = restart.Candidate{Node: s.Node, Ordered: s.Node == v.Turns.Upgrade.Restarting, Leads: listed && m.ID == v.Leader, Memberless: !listed}
	}
	s, _ := v.server(restart.First(candidates))
	return s
}

// order restarts a Node, unless it is the turn of one that restarts for its keys.
func (v View) order(node, format string, args ...any) *Step {
	if holder := v.Turns.Holder(node, v.Members, restart.Upgrading); holder != "" {
		return say(ReasonRestarting, "waiting for %s to be healthy again", holder)
	}
	step := say(ReasonRestarting, format, args...)
	step.Restart = node
	return step
}

func (v View) server(node string) (Server, bool) {
	if i := slices.IndexFunc(v.Servers, func(s Server) bool { return s.Node == node }); i >= 0 {
		return v.Servers[i], true
	}
	return Server{}, false
}
