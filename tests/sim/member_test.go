package sim

import (
	"errors"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
)

var (
	errNoQuorum = errors.New("no etcd quorum is in reach")
	errLost     = errors.New("the reply was lost")
)

// keepMember carries out the pending action, and has the next one decided.
func (s *server) keepMember() time.Duration {
	result := s.do(s.pending)
	s.replicate()
	var notes []ownplan.Note
	s.plan, s.pending, notes = ownplan.Next(s.plan, s.facts(result))
	for _, note := range notes {
		if s.trace != nil && !note.Repeats {
			s.logf("%s: %s", s.node, note.Text)
		}
	}
	if s.plan.Status.Phase == ownplan.Voter && s.member != nil && s.plan.Status.Name == s.member.name {
		s.member.voted = true
	}
	switch action := s.pending.(type) {
	case ownplan.Wait:
		return action.Until.Sub(s.now)
	case ownplan.StayOut:
		return never
	case ownplan.Fail:
		return s.fail(action.Err)
	}
	return 0
}

func (s *server) memberDisk() ownplan.Disk {
	f := s.disk.folder
	return ownplan.Disk{Name: f.name, Data: f.data != nil, Log: f.data != nil, Tombstone: f.tombstone}
}

func (s *server) facts(last ownplan.Result) ownplan.Facts {
	known, reset := s.peers.Peers, s.reset()
	f := ownplan.Facts{Now: s.now, Disk: s.memberDisk(), Last: last, Cluster: ownplan.Cluster{
		ID: known.ClusterID, Members: known.Members, Serving: s.serving, Checked: s.checked,
		ResetEarlier: reset.Cluster != 0 && reset.At.Before(s.started),
	}}
	if s.member == nil {
		f.Cluster.Others = slices.DeleteFunc(s.urls(), func(url string) bool { return url == s.url })
	}
	if m := s.member; m != nil {
		f.Member = &ownplan.Member{
			ID: m.id, Cluster: m.cluster.id, Name: m.name, Started: m.started,
			Ready: m.ready, Stopped: m.stopped, CaughtUp: m.contents == m.cluster.contents && !s.neverReady, Listed: m.contents.members,
		}
	}
	return f
}

func (s *server) do(action ownplan.Action) (r ownplan.Result) {
	switch a := action.(type) {
	case ownplan.ReadQuorum, ownplan.ReadRegistry, ownplan.Ask, ownplan.Report:
		if r = s.ask(a); s.lossy && s.chance(30) {
			r = ownplan.Result{Err: errLost}
		}
	case ownplan.Probe:
		r.Yes = s.hostOf(s.disk.folder.data.cluster, a.Member.ID) != nil
	case ownplan.CheckData:
		if r.Yes = s.disk.folder.data.corrupt; r.Yes {
			r.Err = errors.New("corrupt")
		}
	case ownplan.Start:
		r.Err = s.startMember(a)
		s.wake(partTrack)
	case ownplan.Stop:
		s.member = nil
		s.wake(partTrack)
	case ownplan.MoveAside:
		s.checkMoveAside()
		s.moveAside(false)
	case ownplan.MarkFounded:
		s.must(s.store().Founded())
	case nil, ownplan.Wait, ownplan.StayOut:
	default:
		s.write()
		s.mark(a)
	}
	return r
}

func (s *server) mark(action ownplan.Action) {
	switch f := &s.disk.folder; a := action.(type) {
	case ownplan.SetName:
		f.name = a.Name
	case ownplan.MarkRemoved:
		f.tombstone = true
	case ownplan.ClearRemoved:
		f.tombstone = false
	case ownplan.MarkServed:
		f.unserved = false
	case ownplan.MarkSuperseded:
		f.superseded = true
	default:
		s.require(false, "the simulation lacks the action %T", a)
	}
}

func (s *server) ask(action ownplan.Action) (r ownplan.Result) {
	c := s.quorum()
	if c == nil {
		return ownplan.Result{Err: errNoQuorum}
	}
	switch a := action.(type) {
	case ownplan.ReadQuorum:
		r.Members, r.Ledger = c.members, c.ledger
	case ownplan.ReadRegistry:
		if !c.records.MayJoin(s.self(), a.Cluster) {
			r.Err = ownplan.ErrUnregistered
		}
	case ownplan.Ask:
		r.Err = s.submit(c, a.Request)
	case ownplan.Report:
		c.memory.HearLearner(s.member.id, quorum.Progress{Applied: s.member.contents.index}, c.index, s.now)
	}
	return r
}

func (s *server) startMember(a ownplan.Start) error {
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
		c, own := s.quorum(), quorum.Member{}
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
