package seat

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/watched"
)

// quorumPatience gives the other servers time to come up after a power cut.
const quorumPatience = 10 * time.Second

// sound reports whether the member's data can be run. If it is corrupt and the
// others have a quorum, the server can join afresh; if they have none, this may
// be the best copy left, and the server must not touch it.
func (s *Seat) sound(ctx context.Context) (bool, error) {
	damage := s.folder.Check(ctx)
	if !errors.Is(damage, etcd.ErrCorrupt) {
		return damage == nil, damage
	}
	others := len(s.Cluster.Known().Members) > 1
	for deadline := time.Now().Add(quorumPatience); others && time.Now().Before(deadline); {
		if _, err := s.Cluster.Standing(ctx); err == nil {
			logrus.Warnf("The member's data in %s is %v. The other members have a quorum, so this server moves it aside and joins again.", s.folder.Etcd(), damage)
			return false, nil
		}
		if !watched.Pause(ctx, pollInterval, nil) {
			return false, ctx.Err()
		}
	}
	return false, fmt.Errorf("the member's data in %s is %w, and no other members have a quorum, so it was left as it is; "+
		"start the other servers and then this one, or run `quorate server --cluster-reset` on one whose data is sound, or restore a snapshot", s.folder.Etcd(), damage)
}

// leaveDamaged has a member removed that cannot be run, for --disable-etcd.
func (s *Seat) leaveDamaged(ctx context.Context, name string) error {
	for watched.Pause(ctx, pollInterval, nil) {
		standing, err := s.Cluster.Standing(ctx)
		if m, listed := standing.Members.OfNode(s.Self.Node); err == nil && listed {
			err = s.ask(ctx, membership.Request{Want: membership.WantRemove, ID: m.ID, Cause: membership.CauseDisabled})
		}
		if err == nil {
			s.State.Set(disabled(name))
			return s.folder.Bury()
		}
		s.wait(ctx, Starting, "member %s is waiting to be removed: %v", name, err)
	}
	return ctx.Err()
}

// checkNotACopy refuses to run a member that is running at its old address: two
// logs voting as one could lose acknowledged writes.
func (s *Seat) checkNotACopy(ctx context.Context, name string) error {
	m, listed := s.Cluster.Known().Members.ByName(name)
	if !listed || m.PeerURL == etcd.PeerURL(s.Etcd.IP) {
		return nil
	}
	if _, answers := s.Cluster.Pool.Probe(ctx, membership.Members{m}, 0); len(answers) > 0 {
		return membership.Copied(m)
	}
	return nil
}
