package reach

import (
	"cmp"
	"context"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// Logs returns those of the servers that answer, and this host's even if its server is stopped. The furthest is first.
func Logs(ctx context.Context, c *operator.Client) (logs []health.Log) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var all []resetplan.Reach
	for _, theirs := range Route.CallAll(ctx, c.API, c.Known.URLs(""), serverapi.None{}) {
		all = append(all, slices.DeleteFunc(theirs, func(r resetplan.Reach) bool { return r.Store != "" })...)
	}
	own, _ := state.Open(c.Dir).Read() // only the name is needed
	if !slices.ContainsFunc(all, func(r resetplan.Reach) bool { return r.Node == own.Node }) {
		if r, ok, _ := OfLog(etcd.Folder{Dir: c.Dir}, c.Known, nil); ok { // one that is unreadable cannot be reset
			r.Node = own.Node
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b resetplan.Reach) int { return cmp.Or(b.Compare(a), cmp.Compare(a.Node, b.Node)) })
	for _, r := range all {
		logs = append(logs, health.Log{Node: r.Node, Term: r.Term, Index: r.Index, Revision: r.Revision, Learner: r.Learner})
	}
	return logs
}
