package health

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// observed is a cluster whose members have just renewed their Leases.
func observed(probes ...quorum.Health) Observation {
	o := Observation{Leader: 1, API: true, Thresholds: config.Heartbeat{Unknown: time.Minute, NotReady: time.Minute}}
	for i, health := range probes {
		m := quorum.Member{ID: quorum.ID(i + 1), Name: string(rune('a'+i)) + "-0123abcd", Health: health}
		o.Members = append(o.Members, Member{Member: m, HasNode: true, HasLease: true})
	}
	return o
}

func TestAMemberThatDoesNotAnswerIsNotReady(t *testing.T) {
	r := Assess(observed(quorum.Healthy, quorum.Healthy, quorum.Silent))
	require.Equal(t, api.StateReady, r.Members[1].State)
	require.Equal(t, api.StateUnknown, r.Members[2].State)
	require.Equal(t, api.ReasonNotAnswering, r.Members[2].Reason)
}

func TestServersOwnProblems(t *testing.T) {
	crash := api.ServerProblem{Node: "b", Reason: api.ProblemCrashLoop, Subject: "kube-apiserver", Message: "it crashes"}
	disk := api.ServerProblem{Node: "a", Reason: api.ProblemLowDiskSpace, Message: "it is full"}
	assess := func(probes ...quorum.Health) (r Report, text []string) {
		o := observed(probes...)
		o.ServerProblems = []api.ServerProblem{crash, disk}
		r = Assess(o)
		for _, p := range r.Problems {
			text = append(text, p.What)
		}
		return r, text
	}

	r, text := assess(quorum.Healthy, quorum.Healthy, quorum.Healthy)
	require.Equal(t, Degraded, r.Verdict)
	require.True(t, r.OnlyServers)
	require.Equal(t, []api.ServerProblem{disk, crash}, r.ServerProblems, "in an order that does not depend on who answered first")
	require.Equal(t, []string{"On server a, it is full.", "On server b, it crashes."}, text)

	r, text = assess(quorum.Healthy, quorum.Healthy, quorum.Silent)
	require.False(t, r.OnlyServers)
	require.Len(t, text, 3)

	r, text = assess(quorum.Leaderless, quorum.Silent, quorum.Silent)
	require.Equal(t, NoQuorum, r.Verdict)
	require.Equal(t, []string{"On server a, it is full."}, text[1:], "a full disk may be the cause, but a crash is a result")
}

func TestARestartIsNotAdvisedForAHungDisk(t *testing.T) {
	o := observed(quorum.Healthy, quorum.Healthy, quorum.Silent)
	require.Contains(t, Assess(o).Problems[0].Next, restart)
	o.ServerProblems = []api.ServerProblem{{Node: "c", Reason: api.ProblemHungDisk, Message: "its disk hangs"}}
	problems := Assess(o).Problems
	require.Len(t, problems, 2)
	require.NotContains(t, problems[0].Next+problems[1].Next, restart)
}
