package selfcheck

import (
	"fmt"
	"time"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/etcd/impair"
)

// Member is what a server's member has measured. It is the zero value on a server without one.
type Member struct {
	Disk    impair.Disk
	Network impair.Network
}

// problems has figures in its messages, which package impair keeps steady.
func (m Member) problems(node, path string, now time.Time) (problems []api.ServerProblem) {
	add := func(reason api.ProblemReason, subject, format string, args ...any) {
		problems = append(problems, api.ServerProblem{Node: node, Reason: reason, Subject: subject, Message: fmt.Sprintf(format, args...)})
	}
	if since := m.Disk.HungSince(now); !since.IsZero() {
		add(api.ProblemHungDisk, path, "the disk that holds %s hangs: a write that began at %s has not finished", path, since.UTC().Format(time.RFC3339))
	} else if took := m.Disk.Slow(now); took > 0 {
		add(api.ProblemSlowDisk, path, "the disk that holds %s is slow: an fsync takes %s", path, took)
	}
	if percent := m.Network.Lossy(now); percent > 0 {
		add(api.ProblemLossyLink, "network", "the network link loses packets: %d%% of the probes to the other members had to be sent again", percent)
	}
	return problems
}
