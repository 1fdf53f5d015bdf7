// Package health turns observations of a cluster into what operators read: the
// status of EtcdCluster, and what is wrong with the next command to run.
//
// It does no I/O and reads no clock. What it says informs people; no change of
// membership rests on it.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Observation is what one server knows of its cluster.
type Observation struct {
	Cluster quorum.ID
	Epoch   uint64
	Leader  quorum.ID
	Members []Member
	// API is set if the Members' Lease and Node fields are known.
	API bool
	// APIExpected is set if any server runs the Kubernetes API.
	APIExpected      bool
	NoSpace, Corrupt bool
	Rivals           []string
	// Servers lists the Nodes of all servers, and Retired those that may not join.
	Servers, Retired []string
	Thresholds       config.Heartbeat
	Backups          Backups
	// Progress is nil if the leader has not said.
	Progress *Progress
	// ServerProblems are what the servers that answered say of themselves.
	ServerProblems []api.ServerProblem
	// VIPs holds each server's account of each --api-vip address, the most trusted first.
	VIPs    []api.VIP
	Witness api.WitnessSpec
}

// Member is what is known of one member.
type Member struct {
	quorum.Member
	Version string
	DBSize  int64
	HasNode bool
	// HasLease is whether it has one at all, and Silence how long the observer has seen no renewal.
	HasLease bool
	Silence  time.Duration
}

// Verdict sums up a report.
type Verdict string

// The verdicts.
const (
	Healthy  Verdict = "Healthy"
	Degraded Verdict = "Degraded"
	NoQuorum Verdict = "NoQuorum"
	Fenced   Verdict = "Fenced"
)

// Report is a cluster's health.
type Report struct {
	Verdict    Verdict `json:"health"`
	api.Status `json:",inline"`
	Problems   []Problem `json:"problems,omitempty"`
	// Addons lists the add-ons that run.
	Addons []config.Addon `json:"addons,omitempty"`
	// Notes are worth an operator's attention, and do not change the verdict.
	Notes []Problem `json:"notes,omitempty"`
	// OnlyServers is set if etcd and its backups are well, and all the problems are the servers' own.
	OnlyServers bool `json:"onlyServers,omitempty"`
	// Known lists the Nodes of all servers, also without a leader to describe them.
	Known   []string `json:"knownServers,omitempty"`
	Retired []string `json:"retired,omitempty"`
	NoSpace bool     `json:"noSpace,omitempty"`
	Backups Backups  `json:"backups,omitzero"`
	// Probed is the member list with the probes' results.
	Probed quorum.Members `json:"probed,omitempty"`
	// Logs is set without a quorum. It says how far the logs of the servers that answer go, the furthest first.
	Logs []Log `json:"logs,omitempty"`
}

// FencedReport is that of a cluster that has been exported.
func FencedReport(cluster quorum.ID, epoch uint64, explanation string) Report {
	return Report{Verdict: Fenced, Status: api.Status{ClusterID: cluster.String(), Epoch: int64(epoch)}, Problems: []Problem{{
		What: strings.ToUpper(explanation[:1]) + explanation[1:] + ".",
		Next: "use the new servers; or, if they have never served, `quorate migrate abort`",
	}}}
}

// Assess judges an observation.
func Assess(o Observation) Report {
	r := Report{Verdict: Healthy, Known: o.Servers, Retired: o.Retired, NoSpace: o.NoSpace, Backups: o.Backups}
	r.ClusterID, r.Epoch, r.Drills = o.Cluster.String(), int64(o.Epoch), o.Backups.drills()
	r.APIVIPs, r.Witness = holders(o.VIPs), o.Witness
	o.Members = slices.SortedFunc(slices.Values(o.Members), func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	r.ServerProblems = slices.SortedStableFunc(slices.Values(o.ServerProblems), func(a, b api.ServerProblem) int { return cmp.Compare(a.Node, b.Node) })
	var unready []string
	for _, m := range o.Members {
		status := o.describe(m)
		r.Members, r.Probed = append(r.Members, status), append(r.Probed, m.Member)
		if status.Role == api.RoleLeader {
			r.Leader = m.String()
		}
		if !status.Healthy || status.State != api.StateReady || m.Learner {
			unready = append(unready, m.String())
		} else {
			r.ReadyVoters++
		}
	}
	tolerance := r.Probed.Tolerance()
	r.Voters, r.FaultTolerance = int32(len(r.Probed.Voters())), int32(max(0, tolerance))

	ready := condition(api.ConditionReady, true, "Quorate", "a majority of the voters is healthy")
	switch {
	case tolerance < 0:
		ready = condition(api.ConditionReady, false, "NoQuorum", "fewer than a majority of the voters are healthy")
	case o.NoSpace || o.Corrupt:
		ready = condition(api.ConditionReady, false, "Alarm", "etcd has raised an alarm, and takes no writes")
	}
	all := condition(api.ConditionAllMembersReady, true, "AllMembersReady", "every member is a Ready voter")
	if len(unready) > 0 {
		all = condition(api.ConditionAllMembersReady, false, "MembersNotReady", "not ready: "+strings.Join(unready, ", "))
	} else if o.Progress != nil && r.Voters < o.Progress.Size {
		all = condition(api.ConditionAllMembersReady, false, "MembersMissing", fmt.Sprintf("%d of %d voters", r.Voters, o.Progress.Size))
	}
	r.Conditions = []metav1.Condition{ready, all, o.Backups.condition()}

	if o.Progress != nil {
		o.Progress.fill(&r.Status)
	}
	r.Problems, r.Notes = o.problems(r), o.witnessNotes(r)
	r.OnlyServers = len(r.Problems) == 0 && len(r.ServerProblems) > 0 && !slices.ContainsFunc(r.ServerProblems, concernsEtcd)
	if r.Problems = append(r.Problems, serverProblems(r.ServerProblems, tolerance >= 0)...); tolerance < 0 {
		r.Verdict = NoQuorum
	} else if len(r.Problems) > 0 {
		r.Verdict = Degraded
	}
	return r
}

// holders returns each address once, with the first holder that an account names.
func holders(accounts []api.VIP) (all []api.VIP) {
	for _, account := range accounts {
		if i := slices.IndexFunc(all, func(v api.VIP) bool { return v.Address == account.Address }); i < 0 {
			all = append(all, account)
		} else {
			all[i].Node = cmp.Or(all[i].Node, account.Node)
		}
	}
	slices.SortFunc(all, func(a, b api.VIP) int { return cmp.Compare(a.Address, b.Address) })
	return all
}

func condition(kind string, holds bool, reason, message string) metav1.Condition {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: message}
	if holds {
		c.Status = metav1.ConditionTrue
	}
	return c
}

// RoleOf returns a member's role under a leader.
func RoleOf(m quorum.Member, leader quorum.ID) api.Role {
	switch {
	case m.Learner:
		return api.RoleLearner
	case m.ID == leader && m.Health != quorum.Silent: // the others follow a dead one for a second
		return api.RoleLeader
	}
	return api.RoleMember
}

var probeReasons = map[quorum.Health]api.Reason{
	quorum.Silent: api.ReasonNotAnswering, quorum.Leaderless: api.ReasonLeaderless, quorum.Lagging: api.ReasonLagging,
}

func (o Observation) describe(m Member) api.Member {
	s := api.Member{
		Name: m.String(), ID: m.ID.String(), Role: RoleOf(m.Member, o.Leader),
		Healthy: m.Health == quorum.Healthy, Version: m.Version, DBSize: m.DBSize,
	}
	if m.HasNode || !o.API {
		s.Node = m.Node()
	}
	lapsed := api.ReasonLeaseExpired
	if !m.HasLease {
		lapsed = api.ReasonNoLease
	}
	switch {
	case !o.API:
		s.State, s.Reason = api.StateUnknown, cmp.Or(probeReasons[m.Health], api.ReasonNoAPI)
	case m.Silence >= o.Thresholds.Unknown+o.Thresholds.NotReady:
		s.State, s.Reason = api.StateNotReady, lapsed
	case m.Silence >= o.Thresholds.Unknown || !m.HasLease:
		s.State, s.Reason = api.StateUnknown, lapsed
	case m.Health == quorum.Silent:
		s.State, s.Reason = api.StateUnknown, api.ReasonNotAnswering
	case s.Node == "":
		s.State, s.Reason = api.StateReady, cmp.Or(probeReasons[m.Health], api.ReasonNoNode)
	default:
		s.State, s.Reason = api.StateReady, cmp.Or(probeReasons[m.Health], api.ReasonLeaseRenewed)
	}
	return s
}
