package rotation

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/rollout/restart"
	"quorate.dev/quorate/pkg/rollout/turn"
)

// CatchUp restarts this server if it has Missed a rotation, until ctx ends.
func (r *Rotation) CatchUp(ctx context.Context, node string) {
	var clock restart.Clock
	run.Loop{Every: time.Second / 2}.Run(ctx, func(ctx context.Context) error {
		own := Server{Node: node}
		own.Running, own.Stored = r.Keys.Digests()
		known := r.Cluster.Seen.Get()
		if !known.Serving || !Missed(own, r.Busy(), known.Roster) {
			return nil
		}
		if _, hasMember := known.Members.OfNode(node); hasMember && !r.takeTurn(ctx, node, &clock) {
			return nil
		}
		logrus.Info("Restarting for a rotation of the cluster's keys, which this server has missed")
		r.Restart()
		return run.ErrDone
	})
}

// takeTurn reports whether it is now this server's turn to restart.
func (r *Rotation) takeTurn(ctx context.Context, node string, clock *restart.Clock) bool {
	records, err := turn.Read(ctx, r.Cluster.Etcd)
	if err != nil {
		return false
	}
	turns := clock.Observe(records, time.Now())
	list, err := r.Cluster.Roster(ctx)
	if err != nil {
		return false
	}
	members, _ := r.Cluster.Pool.Probe(ctx, list.Members, r.Cluster.Local.Get().Settled())
	next, may := MayCatchUp(node, turns, members)
	return may && turn.Write(ctx, r.Cluster.Etcd, records, turn.RotationRecord, next) == nil
}
