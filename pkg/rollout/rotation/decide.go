// Package rotation takes a running cluster through a rotation of its CAs, or of its key for Secrets.
//
// The phase is part of the cluster's secrets in etcd, so it changes in the same write as the keys. The leader
// restarts the servers one at a time until all run with that phase's keys, then has the agents follow, and
// only then records the next phase. It keeps nothing in memory that another leader would need.
package rotation

import (
	"fmt"
	"slices"

	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/rollout/restart"
)

// Report is what a server says of its keys.
type Report struct {
	// Running and Stored are digests of the keys that it runs with, and that its next start would use.
	Running string `json:"running"`
	Stored  string `json:"stored"`
	// Unready says why it cannot take traffic.
	Unready string `json:"unready,omitempty"`
	// Encryption is how its API server writes Secrets.
	Encryption model.Encryption `json:"encryption"`
}

// Server is a server and its report, which is the zero value if it does not answer.
type Server struct {
	Node string `json:"node"`
	Report
}

// View is everything that the next step rests on.
type View struct {
	// Turns were read before the servers were asked and the members probed.
	Turns restart.Turns
	// Want is the digest of the present phase's keys, and Trust that of its CAs as agents have them.
	Want, Trust string
	Servers     []Server
	Members     quorum.Members
	Leader      quorum.ID
	// LeftOut are the Nodes that the rotation goes on without, whose members will be cut off.
	LeftOut []string
	// AgentsBehind have yet to use the present phase's CAs.
	AgentsBehind []string
	// Skippable is set if hosts can be left out of this rotation.
	Skippable bool
}

// A Step is what the leader does next. With none of its fields set, every host has reached the phase.
type Step struct {
	// Restart is the Node to restart now.
	Restart string
	// Agents is set once all servers have reached the phase, and the agents may follow.
	Agents  bool
	Message string
}

func waitFor(format string, args ...any) Step { return Step{Message: fmt.Sprintf(format, args...)} }

// Next returns the next step.
func (v View) Next() Step {
	restarting := v.Turns.Rotation.Restarting
	var behind []restart.Candidate
	var done []restart.Work
	for _, s := range v.Servers {
		switch {
		case s.Running == "" && s.Node == restarting:
			return waitFor("waiting for %s to be back", s.Node)
		case s.Running == "":
			return waitFor("server %s does not answer; bring it back%s", s.Node, v.orWithout(s.Node))
		// One with other keys may be unready because of those, and gets its restart.
		case s.Running != v.Want:
			behind = append(behind, v.candidate(s))
		case s.Unready != "":
			return waitFor("waiting for %s to be ready: %s", s.Node, s.Unready)
		case s.Node == restarting:
			done = append(done, restart.Rotating)
		}
	}
	if len(behind) == 0 {
		if len(v.AgentsBehind) == 0 {
			return Step{}
		}
		return Step{Agents: true, Message: fmt.Sprintf("waiting for the agent on %s; if one is off, start it%s", listing.Short(v.AgentsBehind), v.orWithout("NODE"))}
	}
	next := restart.First(behind)
	if slices.ContainsFunc(v.Servers, func(s Server) bool { return s.Node == next && s.Stored != v.Want }) {
		return waitFor("waiting for %s to store the keys; if that lasts, read its log", next)
	}
	if refusal := restart.MayStop(restart.Cluster{Members: v.Members, LeftOut: v.LeftOut}, next, restart.ForRotation); refusal != nil {
		return waitFor("restarting %s has to wait until member %s is a healthy voter", next, refusal.Member)
	}
	if holder := v.Turns.Holder(next, v.Members, done...); holder != "" {
		return waitFor("waiting for %s to be back", holder)
	}
	return Step{Restart: next, Message: fmt.Sprintf("restarting %s; servers left: %d", next, len(behind))}
}

// Record returns the record that goes with a step, and whether to write it. The leader does that before it acts.
func (v View) Record(s Step) (next restart.Rotation, write bool) {
	// A server that catches up by itself keeps its turn.
	catchingUp := v.Turns.Holder("", v.Members, restart.Upgrading)
	if slices.ContainsFunc(v.Servers, func(s Server) bool { return s.Node == catchingUp }) {
		catchingUp = ""
	}
	switch next = v.Turns.Rotation; {
	case s.Restart != "":
		next.Restarting = s.Restart
		return next, true
	case s.Agents:
		next = restart.Rotation{Restarting: catchingUp, AgentTrust: v.Trust}
	case s == Step{}:
		next = restart.Rotation{Restarting: catchingUp}
	}
	return next, next != v.Turns.Rotation
}

func (v View) orWithout(node string) string {
	if !v.Skippable {
		return ", or delete its Node"
	}
	return ", or go on with `quorate certificate rotate-ca --without " + node + "`"
}

func (v View) candidate(s Server) restart.Candidate {
	m, listed := v.Members.OfNode(s.Node)
	return restart.Candidate{
		Node: s.Node, Ordered: s.Node == v.Turns.Rotation.Restarting, Unready: s.Unready != "",
		NoAPIServer: s.Encryption == model.NoAPIServer, Leads: listed && m.ID == v.Leader,
	}
}

// Missed reports whether a server runs with outdated keys, and no leader is going to see to that.
// That is so after a rotation that it has missed, and during one that does not know of it.
func Missed(own Server, rotating bool, list model.Roster) bool {
	registered := slices.ContainsFunc(list.Current(), func(e model.Server) bool { return e.Node == own.Node })
	return own.Stored != "" && own.Running != own.Stored && (!rotating || !registered)
}

// MayCatchUp reports whether a server that has a member may restart for keys that it has Missed.
// If so, it first has to write the record that is returned.
func MayCatchUp(node string, turns restart.Turns, members quorum.Members) (restart.Rotation, bool) {
	next := turns.Rotation
	next.Restarting = node
	return next, turns.Holder(node, members) == "" && restart.MayStop(restart.Cluster{Members: members}, node, restart.ForRotation) == nil
}
