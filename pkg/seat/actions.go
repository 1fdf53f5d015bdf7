package seat

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"quorate.dev/quorate/internal/registry"
	"quorate.dev/quorate/internal/seatplan"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/failpoint"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

const (
	askTimeout    = 8 * time.Second
	reportTimeout = 2 * time.Second
)

// do carries out one action.
func (s *Seat) do(ctx context.Context, action seatplan.Action) (r seatplan.Result) {
	switch a := action.(type) {
	case seatplan.ReadQuorum:
		r.Members, r.Ledger, r.Err = s.readQuorum(ctx)
	case seatplan.ReadRegistry:
		r.Err = s.readRegistry(ctx, a.Cluster)
	case seatplan.Ask:
		r.Err = s.ask(ctx, a.Request)
	case seatplan.Report:
		s.report(ctx, s.member.ID(), s.member.Progress())
	case seatplan.Probe:
		_, answers := s.Cluster.Pool.Probe(ctx, membership.Members{a.Member}, 0)
		r.Yes = len(answers) > 0
	case seatplan.CheckData:
		var end uint64
		if end, r.Err = s.folder.CheckedEnd(ctx); r.Err == nil && s.CheckLog != nil {
			r.Err = s.CheckLog(ctx, end)
		}
		r.Yes = errors.Is(r.Err, etcd.ErrCorrupt)
	case seatplan.SetName:
		r.Err = s.folder.SetName(a.Name)
	case seatplan.MoveAside:
		r.Path, r.Err = s.folder.MoveAside(time.Now())
	case seatplan.MarkRemoved:
		r.Err = s.folder.Bury()
	case seatplan.ClearRemoved:
		r.Err = s.folder.Unbury()
	case seatplan.MarkServed:
		r.Err = s.folder.MarkServed()
		s.Cluster.Refresh()
	case seatplan.MarkSuperseded:
		r.Err = s.folder.MarkSuperseded()
	case seatplan.MarkFounded:
		r.Err = s.Founded()
	case seatplan.Start:
		r.Err = s.start(ctx, a)
	case seatplan.Stop:
		s.stop()
	case seatplan.Wait:
		s.wait(ctx, a.Until)
	default:
		r.Err = fmt.Errorf("unknown action %T", a)
	}
	return r
}

func (s *Seat) readQuorum(ctx context.Context) (membership.Members, membership.Ledger, error) {
	list, err := s.Cluster.Standing(ctx)
	if err != nil {
		return nil, membership.Ledger{}, err
	}
	ledger, err := cluster.LedgerRecord.Get(ctx, s.Cluster.Etcd)
	return list.Members, ledger.Value, err
}

// readRegistry looks for this server's entry. It shows that the server's name has been
// checked against the agents', and that its Node has not been deleted.
func (s *Seat) readRegistry(ctx context.Context, id membership.ID) error {
	records, err := registry.ReadServers(ctx, s.Cluster.Etcd)
	if err != nil || records.MayJoin(s.Self, id) {
		return err
	}
	err = s.Cluster.CheckName(ctx, serverapi.Application{Node: s.Self.Node, ID: s.Self.ID})
	if answer, ok := errors.AsType[*serverapi.Error](err); ok && answer.Status == http.StatusConflict {
		return &membership.Refusal{Reason: membership.NameTaken, Message: answer.Message}
	}
	return seatplan.ErrUnregistered
}

func (s *Seat) ask(ctx context.Context, r membership.Request) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	reply, err := s.Submit(ctx, serverapi.Submission{Requests: []membership.Request{r}})
	if err != nil {
		return err
	}
	if err = seatplan.AnswerOf(reply.Verdicts); err == nil && r.Want == membership.WantJoin {
		failpoint.Reach("join-granted")
	}
	return err
}

// report tells the leader how far a learner has come. A report that is lost is followed by another.
func (s *Seat) report(ctx context.Context, learner membership.ID, progress membership.Progress) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	_, _ = s.Submit(ctx, serverapi.Submission{Learner: learner, Progress: progress})
}

func (s *Seat) start(ctx context.Context, a seatplan.Start) (err error) {
	if len(a.Join) > 0 {
		failpoint.Reach("join-moved-aside")
		// A peer that hangs can hold up the start for longer than the leader waits for a silent learner.
		learner, _ := a.Join.ByName(a.Name)
		starting, started := context.WithCancel(ctx)
		defer started()
		go func() {
			for watched.Pause(starting, time.Second, nil) {
				s.report(starting, learner.ID, membership.Progress{})
			}
		}()
	}
	options := s.Etcd
	options.Name, options.Join = a.Name, a.Join
	if s.member, err = etcd.Start(options); err != nil {
		return err
	}
	s.wasReady = false
	s.Cluster.Local.Set(s.member)
	s.Cluster.Refresh()
	return nil
}

func (s *Seat) stop() {
	if s.member != nil {
		s.member.Close()
		s.member = nil
		s.Cluster.Local.Set(nil)
		s.Cluster.Refresh()
	}
}

// wait ends early if the member stops, or if what it is waiting for has come.
func (s *Seat) wait(ctx context.Context, until time.Time) {
	var stopped, awaited <-chan struct{}
	if s.member != nil {
		stopped = s.member.Stopped()
		if checked, changed := s.Cluster.Checked.Watch(); !checked {
			awaited = changed
		} else if !s.wasReady {
			awaited = s.member.Ready()
		}
	}
	select {
	case <-time.After(time.Until(until)):
	case <-stopped:
	case <-awaited:
	case <-ctx.Done():
	}
}
