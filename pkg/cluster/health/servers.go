package health

import (
	"fmt"
	"slices"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
)

// serverProblems adds the next step to each of the servers' own problems.
// Without a quorum their programs fail too, which is no news, so those are left out.
func serverProblems(found []api.ServerProblem, quorum bool) (problems []Problem) {
	for _, p := range found {
		next := fmt.Sprintf("read the log on %s: `journalctl -u quorate`", p.Node)
		switch p.Reason {
		case api.ProblemCrashLoop, api.ProblemNotResponding:
			if !quorum {
				continue
			}
			next = fmt.Sprintf("read its log on %s: `journalctl -u quorate | grep %s`", p.Node, p.Subject)
		case api.ProblemCertificateExpiring:
			next = fmt.Sprintf("quorate should have renewed it; the log on %s says why it cannot: `journalctl -u quorate | grep renew`", p.Node)
		case api.ProblemCertificateUnreadable:
			next = fmt.Sprintf("a server issues its own certificates again within seconds; a CA must be copied to %s from server/tls on another server", p.Node)
		case api.ProblemCAExpiring:
			next = "replace the CAs while they are still valid: `quorate certificate rotate-ca`"
		case api.ProblemCAsOutdated:
			next = fmt.Sprintf("set the token on %s to the full one in server/token on another server, and restart it", p.Node)
		case api.ProblemLowDiskSpace:
			next = fmt.Sprintf("free space on %s, or enlarge the disk; etcd stops when a write fails", p.Node)
		case api.ProblemSlowDisk, api.ProblemHungDisk:
			next = fmt.Sprintf("check that disk on %s, and what else uses it: `dmesg`, `iostat -x 1`; a restart will not help", p.Node)
		case api.ProblemLossyLink:
			next = fmt.Sprintf("check the network of %s: `ip -s link`, and its cable or switch port", p.Node)
		case api.ProblemVIPUnusable:
			next = fmt.Sprintf("correct that, or --api-vip on %s; the server keeps trying", p.Node)
		case api.ProblemWitnessUnusable:
			next = "start the witness and open its port 9345 to the servers, or correct spec.witness; with S3, check the bucket and --etcd-s3 on both servers"
		case api.ProblemCannotGoOnAlone:
			next = fmt.Sprintf("start %s, or the witness if only that is missing; if %[1]s is lost for good, stop %s and run `quorate server --cluster-reset` there", p.Subject, p.Node)
		case api.ProblemOutvoted:
			next = fmt.Sprintf("start %s, and %s rejoins by itself; if it is lost for good, restore its latest backup, or see docs/two-servers.md", p.Subject, p.Node)
		case api.ProblemAlone:
			next = fmt.Sprintf("start %s, and it rejoins by itself; if it is gone for good, `kubectl delete node %[1]s` and join another server", p.Subject)
		case api.ProblemMoveRefused:
			next = "if these servers are copies, stop them, or make a separate cluster with `quorate server --cluster-reset --cluster-reset-copy`; otherwise see docs/membership.md"
		case api.ProblemContentsDiffer:
			next = "bring back any voter that is down; if no majority agrees then, `quorate member remove` each member that you do not trust, and restart its server"
		case api.ProblemEventsRefused:
			next = "stop whatever floods it, and see `kubectl get events -A`: Events expire after an hour. " +
				"If other objects fill it, delete some, or raise `--etcd-arg quota-backend-bytes=...` on every server"
		}
		problems = append(problems, Problem{What: fmt.Sprintf("On server %s, %s.", p.Node, p.Message), Next: next})
	}
	return problems
}

// explained reports whether a Node's server has said why its member is slow to answer.
func (o Observation) explained(node string) bool {
	return slices.ContainsFunc(o.ServerProblems, func(p api.ServerProblem) bool {
		return p.Node == node && (p.Reason == api.ProblemSlowDisk || p.Reason == api.ProblemHungDisk || p.Reason == api.ProblemLossyLink)
	})
}

func concernsEtcd(p api.ServerProblem) bool {
	return slices.Contains([]api.ProblemReason{
		api.ProblemContentsDiffer, api.ProblemEventsRefused, api.ProblemWitnessUnusable, api.ProblemCannotGoOnAlone, api.ProblemOutvoted, api.ProblemAlone,
	}, p.Reason)
}
