package status

import (
	"context"
	"slices"
	"time"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// askInterval is how often the leader asks the other servers for their problems, and how long it waits for them.
const askInterval = 5 * time.Second

// othersProblems is what the other servers last said of themselves.
type othersProblems struct {
	asked    bool
	problems []api.ServerProblem
	vips     []api.VIP
}

// or keeps what an earlier leader published, until this one, on the Node self, has asked.
func (o othersProblems) or(published api.Status, self string) serverapi.Description {
	if o.asked {
		return serverapi.Description{Problems: o.problems, VIPs: o.vips}
	}
	problems := slices.DeleteFunc(slices.Clone(published.ServerProblems), func(p api.ServerProblem) bool { return p.Node == self })
	return serverapi.Description{Problems: problems, VIPs: published.APIVIPs}
}

// askOthers keeps c.others current until ctx ends.
func (c *Controller) askOthers(ctx context.Context, local *etcd.Member) {
	defer c.others.Set(othersProblems{})
	run.Loop{Every: askInterval}.Run(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, askInterval)
		defer cancel()
		others := othersProblems{asked: true}
		for _, d := range serverapi.Describe.CallAll(ctx, c.Cluster.API, c.Cluster.Known().URLs(nodeOf(local)), serverapi.None{}) {
			others.problems, others.vips = append(others.problems, d.Problems...), append(others.vips, d.VIPs...)
		}
		c.others.Set(others)
		return nil
	})
}

func nodeOf(m *etcd.Member) string { return quorum.NodeOf(m.Name) }
