package seat

import (
	"context"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

// publishPatience is how long a learner that has caught up may take to become
// ready. One that was sent a database can lose its first proposal and would
// wait 7 s to repeat it; starting it again is far quicker.
const publishPatience = 500 * time.Millisecond

// attend stays with a member until it stops, is known to be gone, or ctx ends.
func (s *Seat) attend(ctx context.Context, m *etcd.Member, patience time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-m.Stopped():
			cancel()
		case <-ctx.Done():
		}
	}()
	if !s.awaitReady(ctx, m, patience) {
		return nil
	}
	s.Cluster.Refresh()
	if s.Founded != nil {
		if err := s.Founded(); err != nil {
			return err
		}
		s.Founded = nil
	}
	for !s.superseded(m) {
		self, listed := m.Listed().ByID(m.ID())
		// Its raft runs on until a quorum without it has applied the removal.
		if (!listed || s.unlisted(m)) && s.gone(ctx, m) {
			return nil
		}
		if listed {
			if err := s.serve(ctx, m, self); err != nil {
				return err
			}
		}
		pause := pollInterval
		if self.Learner {
			pause = 10 * time.Millisecond
		}
		if !watched.Pause(ctx, pause, nil) {
			return nil
		}
	}
	return nil
}

// serve makes the requests that a ready member has of the leader.
func (s *Seat) serve(ctx context.Context, m *etcd.Member, self membership.Member) error {
	phase := Voter
	if self.Learner {
		phase = Learner
	} else if !s.voted || s.State.Get().Phase != Voter {
		if err := s.folder.MarkServed(); err != nil {
			return err
		}
		s.voted = true
		logrus.Infof("Member %s (ID %s) is an etcd voter", m.Name, m.ID())
		s.Cluster.Refresh()
	}
	state := State{Phase: phase, Name: m.Name, Text: fmt.Sprintf("etcd member %s (%s)", m.Name, phase)}
	if old := s.State.Get(); old.Phase != phase || old.Name != m.Name {
		s.set(state)
	}

	request := membership.Request{ID: m.ID()}
	switch {
	case s.Leave:
		request.Want, request.Cause = membership.WantRemove, membership.CauseDisabled
	case self.PeerURL != m.PeerURL:
		request.Want, request.PeerURL = membership.WantAddress, m.PeerURL
	case self.Learner:
		request.Want = membership.WantVote
	default:
		s.set(state)
		return nil
	}
	began := time.Now()
	err := s.ask(ctx, request)
	if err == nil || nameTaken(err) {
		return err
	}
	if self.Learner {
		s.report(ctx, m.ID(), m.Progress())
	}
	if time.Since(m.Started) > quietWait {
		s.wait(ctx, phase, "member %s is waiting for the leader (%s): %v", m.Name, request.Want, err)
		watched.Pause(ctx, pollInterval-time.Since(began), nil)
	}
	return nil
}

// awaitReady reports whether the member became ready. If not, it should be stopped.
func (s *Seat) awaitReady(ctx context.Context, m *etcd.Member, patience time.Duration) bool {
	if _, err := s.Cluster.Checked.Await(ctx, func(checked bool) bool { return checked }); err != nil {
		return false
	}
	behindAt := time.Now()
	for watched.Pause(ctx, pollInterval/2, m.Ready()) && !s.superseded(m) {
		if m.IsReady() {
			return true
		}
		if s.unlisted(m) && s.gone(ctx, m) {
			return false
		}
		self, listed := s.Cluster.Seen.Get().Members.ByID(m.ID())
		if listed && self.PeerURL != m.PeerURL {
			// The leader sends a database to the listed address, so this cannot wait for readiness.
			_ = s.ask(ctx, membership.Request{Want: membership.WantAddress, ID: m.ID(), PeerURL: m.PeerURL})
		}
		if self.Learner || m.Name == s.joinedAs {
			s.report(ctx, m.ID(), m.Progress())
		}

		if !m.CaughtUp() || m.Name != s.joinedAs {
			behindAt = time.Now()
		} else if time.Since(behindAt) > patience {
			return false
		}
		if time.Since(m.Started) > 3*quietWait {
			s.wait(ctx, Starting, "member %s is waiting for a quorum and catching up, trying %s", m.Name, s.whom())
		}
	}
	return false
}

// unlisted reports whether the last sighting of the cluster lacks the member. It may be out of date.
func (s *Seat) unlisted(m *etcd.Member) bool {
	seen := s.Cluster.Seen.Get()
	_, listed := seen.Members.ByID(m.ID())
	return seen.Serving && !listed
}

// report tells the leader how far a learner has come. A report that is lost is
// followed by another.
func (s *Seat) report(ctx context.Context, learner membership.ID, progress membership.Progress) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, _ = s.Submit(ctx, serverapi.Submission{Learner: learner, Progress: progress})
}
