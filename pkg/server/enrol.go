package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
	"quorate.dev/quorate/pkg/watched"
)

// bootstrap is what etcd holds, sealed, so that a snapshot and the token make a whole cluster.
type bootstrap struct {
	Secrets  serverapi.Secrets  `json:"secrets"`
	Settings serverapi.Settings `json:"settings"`
}

// enrol keeps this server's entry in the registry, until ctx ends.
func (s *server) enrol(ctx context.Context) {
	var trouble logging.Once
	for {
		seen, changed := s.cluster.Seen.Watch()
		entry, _ := seen.Server(s.self.Node)
		self := s.self
		self.Member = cmp.Or(s.seat.State.Get().Name, entry.Member)
		if seen.Serving && (entry != self || !s.enrolled.Get()) {
			err := s.cluster.Register(ctx, self)
			if err == nil && !s.enrolled.Get() {
				if err = s.sealSecrets(ctx); err == nil {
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

func (s *server) sealSecrets(ctx context.Context) error {
	stored, err := cluster.BootstrapRecord.Get(ctx, s.cluster.Etcd)
	if err != nil || stored.Revision != 0 {
		return err
	}
	plain, err := json.Marshal(bootstrap{Secrets: s.identity.secrets, Settings: s.identity.state.Settings})
	if err != nil {
		return err
	}
	sealed, err := token.Seal(s.identity.secrets.ServerPassword, plain)
	if err != nil {
		return err
	}
	return cluster.BootstrapRecord.Swap(ctx, s.cluster.Etcd, 0, sealed)
}
