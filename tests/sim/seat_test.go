package sim

import (
	"errors"
	"slices"
	"time"

	"quorate.dev/quorate/internal/seatplan"
	"quorate.dev/quorate/pkg/membership"
)

var (
	errNoQuorum = errors.New("no etcd quorum is in reach")
	errLost     = errors.New("the reply was lost")
)

// seat carries out the pending action, and has the next one decided.
func (s *server) seat() time.Duration {
	result := s.do(s.pending)
	s.replicate()
	var notes []seatplan.Note
	s.plan, s.pending, notes = seatplan.Next(s.plan, s.facts(result))
	for _, note := range notes {
		if s.trace != nil && !note.Repeats {
			s.logf("%s: %s", s.node, note.Text)
		}
	}
	if s.plan.Status.Phase == seatplan.Voter && s.member != nil && s.plan.Status.Name == s.member.name {
		s.member.voted = true
	}
	switch action := s.pending.(type) {
	case seatplan.Wait:
		return action.Until.Sub(s.now)
	case seatplan.StayOut:
		return never
	case seatplan.Fail:
		return s.fail(action.Err)
	}
	return 0
}

func (s *server) seatDisk() seatplan.Disk {
	f := s.disk.folder
	return seatplan.Disk{Name: f.name, Data: f.data != nil, Log: f.data != nil, Tombstone: f.tombstone}
}

func (s *server) facts(last seatplan.Result) seatplan.Facts {
	known, reset := s.peers.Peers, s.reset()
	f := seatplan.Facts{Now: s.now, Disk: s.seatDisk(), Last: last, Cluster: seatplan.Cluster{
		ID: known.ClusterID, Members: known.Members, Serving: s.serving, Checked: s.checked,
		ResetEarlier: reset.Cluster != 0 && reset.At.Before(s.started),
	}}
	if s.member == nil {
		f.Cluster.Others = slices.DeleteFunc(s.urls(), func(url string) bool { return url == s.url })
	}
	if m := s.member; m != nil {
		f.Member = &seatplan.Member{
			ID: m.id, Cluster: m.cluster.id, Name: m.name, Started: m.started,
			Ready: m.ready, Stopped: m.stopped, CaughtUp: m.contents == m.cluster.contents && !s.neverReady, Listed: m.contents.members,
		}
	}
	return f
}

func (s *server) do(action seatplan.Action) (r seatplan.Result) {
	switch a := action.(type) {
	case seatplan.ReadQuorum, seatplan.ReadRegistry, seatplan.Ask, seatplan.Report:
		if r = s.ask(a); s.lossy && s.chance(30) {
			r = seatplan.Result{Err: errLost}
		}
	case seatplan.Probe:
		r.Yes = s.hostOf(s.disk.folder.data.cluster, a.Member.ID) != nil
	case seatplan.CheckData:
		if r.Yes = s.disk.folder.data.corrupt; r.Yes {
			r.Err = errors.New("corrupt")
		}
	case seatplan.Start:
		r.Err = s.startMember(a)
		s.wake(partTrack)
	case seatplan.Stop:
		s.member = nil
		s.wake(partTrack)
	case seatplan.MoveAside:
		s.checkMoveAside()
		s.moveAside(false)
	case seatplan.MarkFounded:
		s.must(s.store().Founded())
	case nil, seatplan.Wait, seatplan.StayOut:
	default:
		s.write()
		s.mark(a)
	}
	return r
}

func (s *server) mark(action seatplan.Action) {
	switch f := &s.disk.folder; a := action.(type) {
	case seatplan.SetName:
		f.name = a.Name
	case seatplan.MarkRemoved:
		f.tombstone = true
	case seatplan.ClearRemoved:
		f.tombstone = false
	case seatplan.MarkServed:
		f.unserved = false
	case seatplan.MarkSuperseded:
		f.superseded = true
	default:
		s.require(false, "the simulation lacks the action %T", a)
	}
}

func (s *server) ask(action seatplan.Action) (r seatplan.Result) {
	c := s.quorum()
	if c == nil {
		return seatplan.Result{Err: errNoQuorum}
	}
	switch a := action.(type) {
	case seatplan.ReadQuorum:
		r.Members, r.Ledger = c.members, c.ledger
	case seatplan.ReadRegistry:
		if !c.records.MayJoin(s.self(), a.Cluster) {
			r.Err = seatplan.ErrUnregistered
		}
	case seatplan.Ask:
		r.Err = s.submit(c, a.Request)
	case seatplan.Report:
		c.hearLearner(s.member.id, s.now)
	}
	return r
}

func (s *server) startMember(a seatplan.Start) error {
	f := &s.disk.folder
	switch {
	case f.data != nil:
		s.require(!f.data.corrupt, "%s runs a corrupt member", s.node)
	case len(a.Join) == 0:
		s.checkFounding()
		s.write()
		f.data = s.newCluster(a.Name, s.disk.keys, contents{})
	default:
		// Like etcd, it asks the peers, and needs them to list it.
		c, own := s.quorum(), membership.Member{}
		if c != nil {
			own, _ = c.members.ByName(a.Name)
		}
		if _, listed := a.Join.ByID(own.ID); !listed {
			return errors.New("the peers do not list this member")
		}
		s.write()
		f.superseded, f.unserved = false, true
		s.write()
		f.data = &data{cluster: c, id: own.ID, contents: &contents{}}
	}
	s.member = &member{data: f.data, name: a.Name, started: s.now}
	return nil
}
