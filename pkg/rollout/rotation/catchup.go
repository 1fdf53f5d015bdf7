package rotation

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
)

// turnTime is how long another server's turn lasts. By then its member has stopped, which the probes show.
const turnTime = 15 * time.Second

// CatchUp restarts this server if it runs with outdated keys and no leader is going to see to that, until ctx ends.
// That is so after a rotation that it has missed, and during one that does not know of it.
func (r *Rotation) CatchUp(ctx context.Context, node string) {
	var seen int64
	var since time.Time
	for watched.Pause(ctx, time.Second/2, nil) {
		running, stored := r.Keeper.Digests()
		known := r.Cluster.Seen.Get()
		registered := slices.ContainsFunc(known.Current(), func(e model.Server) bool { return e.Node == node })
		if running == stored || stored == "" || !known.Serving || (r.Busy() && registered) {
			continue
		}
		if _, hasMember := known.Members.OfNode(node); hasMember {
			turn, err := stateRecord.Get(ctx, r.Cluster.Etcd)
			if turn.Revision != seen {
				seen, since = turn.Revision, time.Now()
			}
			if other := turn.Value.Restarting; err != nil || (other != "" && other != node && time.Since(since) < turnTime) || !r.mayStop(ctx, node) {
				continue
			}
			if turn.Value.Restarting = node; stateRecord.Swap(ctx, r.Cluster.Etcd, turn.Revision, turn.Value) != nil {
				continue
			}
		}
		logrus.Info("Restarting for a rotation of the cluster's keys, which this server has missed")
		r.Restart()
		return
	}
}

func (r *Rotation) mayStop(ctx context.Context, node string) bool {
	list, err := r.Cluster.Roster(ctx)
	if err != nil {
		return false
	}
	members, _ := r.Cluster.Pool.Probe(ctx, list.Members, r.Cluster.Local.Get().Settled())
	_, blocked := view{members: members}.blocker(node)
	return !blocked
}
