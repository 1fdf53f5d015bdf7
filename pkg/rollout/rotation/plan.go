// Package rotation takes a running cluster through a rotation of its CAs, or of its key for Secrets.
//
// The phase is part of the cluster's secrets in etcd, so it changes in the same write as the keys. The leader
// restarts the servers one at a time until all run with that phase's keys, then has the agents follow, and
// only then records the next phase. It keeps nothing in memory that another leader would need.
package rotation

import (
	"cmp"
	"fmt"
	"slices"

	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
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

// view is everything that the next step rests on.
type view struct {
	// want is the digest of the present phase's keys.
	want    string
	servers []Server
	// members have just been probed.
	members quorum.Members
	leader  quorum.ID
	// without are the Nodes that are left out, whose members will be cut off.
	without []string
	// restarting is the Node that was last told to restart.
	restarting string
	// agentsBehind have yet to use the present phase's CAs.
	agentsBehind []string
	// skippable is set if hosts can be left out of this rotation.
	skippable bool
}

// A step is what the leader does next. With none of its fields set, every host has reached the phase.
type step struct {
	// restart is the Node to restart now.
	restart string
	// agents is set once all servers have reached the phase, and the agents may follow.
	agents  bool
	message string
}

func waitFor(format string, args ...any) step { return step{message: fmt.Sprintf(format, args...)} }

func (v view) next() step {
	for _, s := range v.servers {
		switch {
		case s.Running == "" && s.Node == v.restarting:
			return waitFor("waiting for %s to be back", s.Node)
		case s.Running == "":
			return waitFor("server %s does not answer; bring it back%s", s.Node, v.orWithout(s.Node))
		// One with other keys may be unready because of those, and gets its restart.
		case s.Running == v.want && s.Unready != "":
			return waitFor("waiting for %s to be ready: %s", s.Node, s.Unready)
		}
	}
	behind := slices.DeleteFunc(slices.Clone(v.servers), func(s Server) bool { return s.Running == v.want })
	if len(behind) == 0 {
		if len(v.agentsBehind) == 0 {
			return step{}
		}
		return step{agents: true, message: fmt.Sprintf("waiting for the agent on %s; if one is off, start it%s", listing.Short(v.agentsBehind), v.orWithout("NODE"))}
	}
	next := slices.MinFunc(behind, func(a, b Server) int { return cmp.Or(cmp.Compare(v.rank(a), v.rank(b)), cmp.Compare(a.Node, b.Node)) })
	if next.Stored != v.want {
		return waitFor("waiting for %s to store the keys; if that lasts, read its log", next.Node)
	}
	if blocker, blocked := v.blocker(next.Node); blocked {
		return waitFor("restarting %s has to wait until member %s is a healthy voter", next.Node, blocker)
	}
	return step{restart: next.Node, message: fmt.Sprintf("restarting %s; servers left: %d", next.Node, len(behind))}
}

func (v view) orWithout(node string) string {
	if !v.skippable {
		return ", or delete its Node"
	}
	return ", or go on with `quorate certificate rotate-ca --without " + node + "`"
}

func (v view) rank(s Server) int {
	m, _ := v.members.OfNode(s.Node)
	return slices.Index([]bool{
		s.Node == v.restarting, // an order that the last leader gave may still be on its way
		s.Unready != "",
		// Those without an API server come last, so that their kubelets get new tokens for their Pods.
		s.Encryption != model.NoAPIServer && m.ID != v.leader,
		s.Encryption != model.NoAPIServer,
		m.ID != v.leader,
		true,
	}, true)
}

// blocker returns a member because of which a Node's server must not restart now.
// With one voter or two, no restart keeps the quorum, and it is enough that the other is healthy.
func (v view) blocker(node string) (quorum.Member, bool) {
	if learner, joining := v.members.Find(func(m quorum.Member) bool { return m.Learner }); joining {
		return learner, true
	}
	own, votes := v.members.OfNode(node)
	if !votes {
		return own, false
	}
	others := v.members.Without(own.ID)
	unfit := others.Filter(func(m quorum.Member) bool { return !m.Dependable() || slices.Contains(v.without, m.Node()) })
	if len(unfit) == 0 || len(others)-len(unfit) >= quorum.Majority(len(v.members)) {
		return own, false
	}
	return unfit[0], true
}
