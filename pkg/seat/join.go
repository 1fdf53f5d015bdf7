package seat

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/internal/registry"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/failpoint"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

const (
	pollInterval    = 200 * time.Millisecond
	retiredInterval = 2 * time.Second
	standbyInterval = 400 * time.Millisecond
	// quietWait is how long a wait may last before it is worth a line in the log.
	quietWait = time.Second
)

var (
	errQueued       = errors.New("etcd takes a new member only when its voters have been connected for 5 s")
	errUnregistered = errors.New("this server is not in the list of servers; if its Node was deleted, restart it")
)

// join asks for a learner until it gets one, and starts it. It returns nil if the server is to stay out.
func (s *Seat) join(ctx context.Context) (*etcd.Member, error) {
	// Always a new name: a member that an earlier run asked for may have
	// acknowledged entries that this one does not have.
	s.joinedAs = etcd.NewName(s.Self.Node)
	if s.State.Get().Phase != Standby {
		s.set(State{Phase: Joining, Text: "joining etcd"})
	}
	// waitedIn is the cluster in which this server was registered, and had to wait for a member.
	var waitedIn membership.ID
	if s.State.Get().Phase == Standby {
		waitedIn = s.Cluster.Known().ClusterID
	}
	for began := time.Now(); ; {
		clusterID := s.Cluster.Known().ClusterID
		m, err := s.tryJoin(ctx, clusterID)
		if err == nil {
			logrus.Infof("Joined etcd as learner %s (ID %s)", m.Name, m.ID())
			return m, nil
		}
		pause := min(pollInterval, time.Since(began)/4+10*time.Millisecond)
		refusal, refused := errors.AsType[*membership.Refusal](err)
		switch {
		case nameTaken(err):
			return nil, err
		case refused && refusal.Reason == membership.Retired:
			s.wait(ctx, Retired, "%v", err)
			pause, waitedIn = retiredInterval, clusterID
		case refused && refusal.Reason == membership.OnStandby:
			s.wait(ctx, Standby, "%v", err)
			pause, waitedIn = standbyInterval, clusterID
		case errors.Is(err, errUnregistered) && waitedIn != 0 && waitedIn == clusterID:
			// It keeps looking: a server that had no Node yet, and was out of reach, registers again.
			text := "this server was removed with its Node and serves through the other servers; to return, restart it (systemctl restart quorate)"
			s.set(State{Phase: Removed, Text: text, Retired: s.State.Get().Retired})
			pause = retiredInterval
		case refused && refusal.Reason == membership.Dismissed:
			text := "this standby was removed from etcd's reserve and serves through the other servers; to return, restart it (systemctl restart quorate)"
			logrus.Warnf("%v: %s", err, text)
			s.set(State{Phase: Removed, Text: text})
			return nil, nil
		case !refused && s.State.Get().Seatless(): // a missed answer changes nothing
		case time.Since(began) > quietWait:
			s.wait(ctx, Joining, "waiting to join: %v", err)
		}
		if !watched.Pause(ctx, pause, nil) {
			return nil, ctx.Err()
		}
	}
}

// checkRegistered returns nil if the registry lets this server ask for a member. Its entry shows that
// its name has been checked against the agents', and that its Node has not been deleted.
func (s *Seat) checkRegistered(ctx context.Context, clusterID membership.ID) error {
	records, err := registry.ReadServers(ctx, s.Cluster.Etcd)
	if err != nil {
		return fmt.Errorf("no quorum answers, trying %s", s.whom())
	}
	if records.MayJoin(s.Self, clusterID) {
		return nil
	}
	if err := s.Cluster.CheckName(ctx, serverapi.Application{Node: s.Self.Node, ID: s.Self.ID}); nameTaken(err) {
		return err
	}
	return errUnregistered
}

func (s *Seat) tryJoin(ctx context.Context, clusterID membership.ID) (*etcd.Member, error) {
	if err := s.checkRegistered(ctx, clusterID); err != nil {
		return nil, err
	}
	if err := s.ask(ctx, membership.Request{Want: membership.WantJoin, Name: s.joinedAs, PeerURL: etcd.PeerURL(s.Etcd.IP)}); err != nil {
		return nil, err
	}
	failpoint.Reach("join-granted")
	if s.State.Get().Seatless() {
		s.set(State{Phase: Joining, Text: "joining etcd"})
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
	failpoint.Reach("join-moved-aside")
	options := s.Etcd
	options.Name, options.Join = s.joinedAs, standing.Members

	// A peer that hangs can hold up the start for longer than the leader waits for a silent learner.
	learner, _ := standing.Members.ByName(s.joinedAs)
	starting, started := context.WithCancel(ctx)
	defer started()
	go func() {
		for watched.Pause(starting, time.Second, nil) {
			s.report(starting, learner.ID, membership.Progress{})
		}
	}()
	return etcd.Start(options)
}

// nameTaken reports whether another server runs under this one's node name.
// Waiting would be wrong: this one would displace it at its next restart.
func nameTaken(err error) bool {
	if refusal, ok := errors.AsType[*membership.Refusal](err); ok {
		return refusal.Reason == membership.NameTaken
	}
	answer, ok := errors.AsType[*serverapi.Error](err)
	return ok && answer.Status == http.StatusConflict
}

// ask puts one request to the leader, and returns nil once it is met.
func (s *Seat) ask(ctx context.Context, r membership.Request) error {
	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	ruling, err := s.Submit(ctx, serverapi.Submission{Requests: []membership.Request{r}})
	switch verdicts := ruling.Verdicts; {
	case err != nil:
		return err
	case len(verdicts) == 1 && verdicts[0].Done:
		return nil
	case len(verdicts) == 1 && verdicts[0].Refusal != nil:
		return verdicts[0].Refusal
	}
	return errQueued
}
