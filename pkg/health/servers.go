package health

import (
	"fmt"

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
			next = "CAs cannot be renewed; move to a copy of the cluster, which gets new ones: `quorate server --cluster-reset-copy`"
		case api.ProblemLowDiskSpace:
			next = fmt.Sprintf("free space on %s, or enlarge the disk; etcd stops when a write fails", p.Node)
		}
		problems = append(problems, Problem{What: fmt.Sprintf("On server %s, %s.", p.Node, p.Message), Next: next})
	}
	return problems
}
