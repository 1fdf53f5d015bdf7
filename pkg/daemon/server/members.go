package server

import (
	"context"

	"quorate.dev/quorate/pkg/membership/leader"
)

// newMembers returns the member controller, with what it needs to know of the other parts.
func (p *parts) newMembers(ctx context.Context) *leader.Controller {
	members := leader.Register(ctx, p.cluster, p.kube, leader.Repair{NotReady: p.health.NotReady, SteadyAfter: p.cfg.Heartbeat.Unknown})
	members.Contents, p.hashes.Suspect = p.hashes, p.markSuspect
	members.Deltas = !p.cfg.Backup.Disabled && p.cfg.Backup.DeltaPeriod > 0
	return members
}
