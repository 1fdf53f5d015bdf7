package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/watched"
)

// enrol keeps this server's entry in the registry, until ctx ends.
func (s *server) enrol(ctx context.Context) {
	var trouble logging.Once
	for {
		seen, changed := s.cluster.Seen.Watch()
		entry, _ := seen.Server(s.self.Node)
		self := s.self
		self.Cluster, self.OnTrial = seen.ClusterID, s.onTrial.Get()
		entry.Retired = false // the ledger says that, and not the entry
		self.Member = cmp.Or(s.seat.State.Get().Name, entry.Member)
		if seen.Serving && self.Cluster != 0 && (entry != self || !s.enrolled.Get()) {
			err := s.cluster.Register(ctx, self)
			if err == nil && !s.enrolled.Get() {
				if err = errors.Join(s.syncTokens(ctx), s.cluster.RecordEpoch(ctx)); err == nil {
					s.enrolled.Set(true)
				}
			}
			if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrConflict) {
				trouble.Warnf("Cannot register this server in etcd yet: %v", err)
			}
		}
		if !watched.Pause(ctx, time.Second, changed) {
			return
		}
	}
}
