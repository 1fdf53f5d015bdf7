package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A Problem is something wrong, and what to do next.
type Problem struct {
	What string `json:"what"`
	Next string `json:"next"`
}

const (
	restart = "systemctl restart quorate"
	unpause = `quorate kubectl patch etcdcluster/default --type=merge -p '{"spec": {"paused": false}}'`
)

// problems lists what is wrong, worst first.
func (o Observation) problems(r Report) (problems []Problem) {
	add := func(next, format string, args ...any) {
		problems = append(problems, Problem{What: fmt.Sprintf(format, args...), Next: next})
	}
	if len(o.Rivals) > 0 {
		add("stop quorate on both sides, run `quorate server --cluster-reset` once more on the one to keep, and start that one first",
			"Another cluster with the same keys runs at %s. This one was reset twice, or was reset or restored while other servers went on.", strings.Join(o.Rivals, ", "))
	}
	if r.Probed.Tolerance() < 0 {
		// The others are likely well and only cannot be reached, or have later writes. A reset is no advice for that.
		if slices.ContainsFunc(o.ServerProblems, func(p api.ServerProblem) bool {
			return p.Reason == api.ProblemCAsOutdated || p.Reason == api.ProblemOutvoted || p.Reason == api.ProblemMoveRefused
		}) {
			return problems
		}
		return append(problems, quorumProblem(r.Probed, nil))
	}
	if o.NoSpace {
		add("quorate compacts and defragments by itself; if the alarm stays, delete objects or raise `--etcd-arg quota-backend-bytes=...` on every server",
			"NOSPACE alarm: a database has reached its quota, and etcd takes no writes.")
	}
	if o.Corrupt {
		add("`quorate etcdctl alarm list` names the member; stop its server, `quorate etcdctl alarm disarm`, `quorate member remove` it, and start it again",
			"CORRUPT alarm: a member's contents differ from the others', and etcd takes no requests.")
	}
	if o.APIExpected && !o.API {
		add("read the log of a server that runs one: `journalctl -u quorate`", "No Kubernetes API server is ready.")
	}
	for i, m := range r.Members {
		host := cmp.Or(r.Probed[i].Node(), "its host")
		remove := fmt.Sprintf("if it is gone for good, `quorate member remove %s`", m.Name)
		switch health := r.Probed[i].Health; {
		case m.Role == api.RoleLearner:
			add("wait: it is promoted once it has caught up, or evicted if it stalls", "Member %s is still joining.", m.Name)
		case health != quorum.Healthy && o.explained(r.Probed[i].Node()):
			add(fmt.Sprintf("fix the fault on %s that is named below", host), "Member %s does not keep up.", m.Name)
		case health == quorum.Silent && m.Node == "":
			add(remove, "Member %s does not answer, and has no Node.", m.Name)
		case health == quorum.Silent:
			add(fmt.Sprintf("`%s` on %s; %s", restart, host, remove), "Member %s does not answer.", m.Name)
		case health == quorum.Leaderless:
			add(fmt.Sprintf("check that port 2380 is open between %s and the other servers", host), "Member %s cannot reach the leader.", m.Name)
		case health == quorum.Lagging:
			add(fmt.Sprintf("wait; if it lasts, check the disk and the load on %s", host), "Member %s is catching up.", m.Name)
		case m.Node == "":
			add(fmt.Sprintf("`%s` on %s registers one; or `quorate member remove %s`", restart, host, m.Name), "Member %s has no Node.", m.Name)
		case o.API && m.State != api.StateReady:
			add(fmt.Sprintf("check that %s reaches a Kubernetes API server: `journalctl -u quorate` there", host), "Member %s answers, but does not renew its Lease.", m.Name)
		}
	}
	if p := o.Progress; p != nil && p.Halted {
		next := "fix that, or `kubectl edit etcdcluster default`"
		if p.Reason == Reason(quorum.Paused) {
			next = "to go on, `" + unpause + "`"
		}
		if p.Rotating() {
			add("see to that; the rotation then goes on by itself", "A rotation has come to a halt while %s.", p.Message)
		} else {
			add(next, "EtcdCluster's spec is not met (%s): %s.", p.Reason, p.Message)
		}
	}
	return append(problems, o.Backups.problems()...)
}

func quorumProblem(members quorum.Members, logs []Log) Problem {
	voters := members.Voters()
	var down []string
	for _, m := range voters {
		if m.Health == quorum.Silent {
			down = append(down, cmp.Or(m.Node(), m.String()))
		}
	}
	next := "check that port 2380 is open between the servers"
	if len(down) > 0 {
		survivor := "a survivor"
		if i := slices.IndexFunc(logs, func(l Log) bool { return !l.Learner }); i >= 0 {
			survivor = logs[i].Node + ", whose log goes furthest,"
		}
		next = fmt.Sprintf("`%s` on %s; if they are lost for good, stop %s and run `quorate server --cluster-reset` there", restart, strings.Join(down, ", "), survivor)
	}
	return Problem{
		What: fmt.Sprintf("No quorum: %d of %d voters answer, and %d must reach each other.", len(voters)-len(down), len(voters), quorum.Majority(len(voters))),
		Next: next,
	}
}

// witnessNotes says why two healthy voters can take no failure, unless a problem does.
func (o Observation) witnessNotes(r Report) []Problem {
	switch {
	case r.Voters != 2 || r.Probed.Tolerance() != 0 || slices.ContainsFunc(o.ServerProblems, concernsEtcd):
		return nil
	case o.Witness == api.WitnessSpec{}:
		return []Problem{{
			What: "with two voters and no witness, the loss of either stops etcd",
			Next: `join a third server, or name an agent or a ` + "`quorate witness`: `" + `quorate kubectl patch etcdcluster/default --type=merge -p '{"spec": {"witness": {"name": "NAME"}}}'` + "`",
		}}
	}
	return []Problem{{What: "the two voters have yet to agree on their witness", Next: "wait a moment"}}
}
