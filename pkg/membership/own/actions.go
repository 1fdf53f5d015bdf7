package own

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
)

const (
	askTimeout    = 8 * time.Second
	reportTimeout = 2 * time.Second
)

// do carries out one action.
func (s *Member) do(ctx context.Context, action ownplan.Action) (r ownplan.Result) {
	switch a := action.(type) {
	case ownplan.ReadQuorum:
		r = s.readQuorum(ctx)
	case ownplan.ReadRegistry:
		r.Err = s.readRegistry(ctx, a.Cluster)
	case ownplan.Ask:
		r.Err = s.ask(ctx, a.Request)
	case ownplan.Report:
		s.report(ctx, s.member.ID(), s.member.Progress())
	case ownplan.Probe:
		_, answers := s.Cluster.Pool.Probe(ctx, quorum.Members{a.Member}, 0)
		r.Yes = len(answers) > 0
	case ownplan.CheckData:
		var end uint64
		if end, r.Err = s.folder.Verify(ctx); r.Err == nil {
			r.Err = s.CheckLog(ctx, end)
		}
		r.Yes = errors.Is(r.Err, etcd.ErrCorrupt)
	case ownplan.SetName:
		r.Err = s.folder.SetName(a.Name)
	case ownplan.MoveAside:
		r.Path, r.Err = s.folder.MoveAside(time.Now())
	case ownplan.MarkRemoved:
		r.Err = s.folder.MarkRemoved()
	case ownplan.ClearRemoved:
		r.Err = s.folder.ClearRemoved()
	case ownplan.MarkServed:
		r.Err = s.folder.MarkServed()
		s.Cluster.Refresh()
	case ownplan.MarkSuperseded:
		r.Err = s.folder.MarkSuperseded()
	case ownplan.MarkFounded:
		r.Err = s.Founded()
	case ownplan.Start:
		r.Err = s.start(ctx, a)
	case ownplan.Stop:
		s.stop()
	case ownplan.Wait:
		s.wait(ctx, a.Until)
	default:
		r.Err = fmt.Errorf("unknown action %T", a)
	}
	return r
}

func (s *Member) readQuorum(ctx context.Context) ownplan.Result {
	list, err := s.Cluster.Roster(ctx)
	if err != nil {
		return ownplan.Result{Err: err}
	}
	ledger, err := cluster.LedgerRecord.Get(ctx, s.Cluster.Etcd)
	if err != nil {
		return ownplan.Result{Err: err}
	}
	outvoted, err := cluster.Outvoted.At(s.Self.Node).Get(ctx, s.Cluster.Etcd)
	return ownplan.Result{Err: err, Members: list.Members, Ledger: ledger.Value, Outvoted: outvoted.Value}
}

// readRegistry looks for this server's entry. It shows that the server's name has been
// checked against the agents', and that its Node has not been deleted.
func (s *Member) readRegistry(ctx context.Context, id quorum.ID) error {
	records, err := registry.ReadServers(ctx, s.Cluster.Etcd)
	if err != nil || records.MayJoin(s.Self, id) {
		return err
	}
	err = s.Cluster.CheckName(ctx, serverapi.JoinRequest{Node: s.Self.Node, ID: s.Self.ID})
	if answer, ok := errors.AsType[*serverapi.Error](err); ok && answer.Status == http.StatusConflict {
		return &quorum.Refusal{Reason: quorum.NameTaken, Message: answer.Message}
	}
	return ownplan.ErrUnregistered
}

func (s *Member) ask(ctx context.Context, r quorum.Request) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	reply, err := s.Submit(ctx, serverapi.MemberRequest{Requests: []quorum.Request{r}})
	if err != nil {
		return err
	}
	if err = ownplan.AnswerOf(reply.Verdicts); err == nil && r.Want == quorum.WantJoin {
		failpoint.Reach("join-granted")
	}
	return err
}

// report tells the leader how far a learner has come. A report that is lost is followed by another.
func (s *Member) report(ctx context.Context, learner quorum.ID, progress quorum.Progress) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	_, _ = s.Submit(ctx, serverapi.MemberRequest{Learner: learner, Progress: progress})
}

func (s *Member) start(ctx context.Context, a ownplan.Start) (err error) {
	if len(a.Join) > 0 {
		failpoint.Reach("join-moved-aside")
		// A peer that hangs can hold up the start for longer than the leader waits for a silent learner.
		learner, _ := a.Join.ByName(a.Name)
		starting, started := context.WithCancel(ctx)
		defer started()
		go func() {
			for watched.Pause(starting, time.Second, nil) {
				s.report(starting, learner.ID, quorum.Progress{})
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

func (s *Member) stop() {
	if s.member != nil {
		s.member.Close()
		s.member = nil
		s.Cluster.Local.Set(nil)
		s.Cluster.Refresh()
	}
}

// wait ends early if the member stops, or if what it is waiting for has come.
func (s *Member) wait(ctx context.Context, until time.Time) {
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
