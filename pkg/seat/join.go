package seat

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

const (
	pollInterval = 200 * time.Millisecond
	// quietWait is how long a wait may last before it is worth a line in the log.
	quietWait = time.Second
)

var errQueued = errors.New("etcd takes a new member only when its voters have been connected for 5 s")

// join asks for a learner until it gets one, and starts it.
func (s *Seat) join(ctx context.Context) (*etcd.Member, error) {
	// Always a new name: a member that an earlier run asked for may have
	// acknowledged entries that this one does not have.
	s.joinedAs = etcd.NewName(s.Self.Node)
	s.set(State{Phase: Joining, Text: "joining etcd"})
	for began := time.Now(); ; {
		m, err := s.tryJoin(ctx)
		if err == nil {
			logrus.Infof("Joined etcd as learner %s (ID %s)", m.Name, m.ID())
			return m, nil
		}
		if time.Since(began) > quietWait {
			s.wait(ctx, Joining, "waiting to join: %v", err)
		}
		if !watched.Pause(ctx, min(pollInterval, time.Since(began)/4+10*time.Millisecond), nil) {
			return nil, ctx.Err()
		}
	}
}

func (s *Seat) tryJoin(ctx context.Context) (*etcd.Member, error) {
	if err := s.Cluster.Register(ctx, s.Self); serverapi.Final(err) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("no quorum answers, trying %s", s.whom())
	}
	if err := s.ask(ctx, membership.Request{Want: membership.WantJoin, Name: s.joinedAs, PeerURL: etcd.PeerURL(s.Etcd.IP)}); err != nil {
		return nil, err
	}
	standing, err := s.Cluster.Standing(ctx)
	if err != nil {
		return nil, err
	}
	// The leader adds a Node's member only once any older one is gone, which is
	// the confirmation that its data needs.
	if name, err := s.folder.Name(); err != nil {
		return nil, err
	} else if name != s.joinedAs && s.folder.HasData() {
		aside, err := s.folder.MoveAside(time.Now())
		if err != nil {
			return nil, err
		}
		logrus.Infof("Moved the data of former member %s to %s", name, aside)
	}
	if err := errors.Join(s.folder.Unbury(), s.folder.SetName(s.joinedAs)); err != nil {
		return nil, err
	}
	options := s.Etcd
	options.Name, options.Join = s.joinedAs, standing.Members
	return etcd.Start(options)
}

// ask puts one request to the leader, and returns nil once it is met.
func (s *Seat) ask(ctx context.Context, r membership.Request) error {
	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	verdicts, err := s.Submit(ctx, serverapi.Submission{Requests: []membership.Request{r}})
	switch {
	case err != nil:
		return err
	case len(verdicts) == 1 && verdicts[0].Done:
		return nil
	case len(verdicts) == 1 && verdicts[0].Refusal != nil:
		return verdicts[0].Refusal
	}
	return errQueued
}
