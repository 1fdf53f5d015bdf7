// Package own looks after a server's own place in etcd: it founds, joins or
// resumes a member, notices when that member is gone, and then stays out or
// joins again.
//
// Package ownplan makes every decision. This package gathers the facts for it, and carries out its actions.
package own

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
)

// Values configures a Member.
type Values struct {
	Self    model.Server
	Etcd    etcd.Options
	Cluster *cluster.Cluster
	// Submit puts requests to the leader.
	Submit func(context.Context, serverapi.MemberRequest) (serverapi.MemberReply, error)
	// Founded is set only for a data dir that has never belonged to a cluster and
	// is to found one. It must durably end that state.
	Founded func() error
	// CheckLog is told where the log ends once the member's data has passed Folder.Verify. It fails in the same way.
	CheckLog func(ctx context.Context, end uint64) error
	// Leave is set by --disable-etcd.
	Leave bool
	// StaysOut, if set, is the status text of a removed server that quorate itself has restarted.
	StaysOut string
}

// Member is a server's place in etcd.
type Member struct {
	State watched.Value[ownplan.Status]

	Values
	folder  etcd.Folder
	started time.Time
	memory  ownplan.Memory
	// member is the one that runs, or nil. wasReady is set once it has been seen to be ready.
	member   *etcd.Member
	wasReady bool
	waiting  logging.Once
}

// New returns a Member that has yet to Run.
func New(v Values) *Member {
	s := &Member{Values: v, folder: etcd.Folder{Dir: v.Etcd.Dir}, started: time.Now()}
	stored, _ := state.Open(v.Etcd.Dir).Read() // the server has refused damaged files by now
	s.memory = ownplan.NewMemory(ownplan.Config{
		Node: v.Self.Node, PeerURL: etcd.PeerURL(v.Etcd.IP), Folder: s.folder.Etcd(), Tombstone: s.folder.Tombstone(),
		Leave: v.Leave, Founding: v.Founded != nil, StaysOut: v.StaysOut, WasVoter: stored.SelfRestart && stored.StayOut == "",
		Nonce: rand.Uint32(),
	}, ownplan.Disk{Log: s.folder.HasLog()})
	s.publish(nil)
	return s
}

// Run returns when the server is out, or when ctx ends and its member has stopped.
func (s *Member) Run(ctx context.Context) error {
	defer s.stop()
	var last ownplan.Result
	// A write that has happened shows in the status, even if ctx has ended meanwhile.
	for last.Err == nil || ctx.Err() == nil {
		facts, err := s.gather(last)
		if err != nil {
			return err
		}
		var action ownplan.Action
		var notes []ownplan.Note
		s.memory, action, notes = ownplan.Next(s.memory, facts)
		s.publish(notes)
		switch action := action.(type) {
		case ownplan.StayOut:
			return nil
		case ownplan.Fail:
			return action.Err
		}
		if ctx.Err() != nil {
			break
		}
		last = s.do(ctx, action)
	}
	return nil
}

func (s *Member) gather(last ownplan.Result) (f ownplan.Facts, err error) {
	known := s.Cluster.Known()
	f = ownplan.Facts{Now: time.Now(), Last: last, Cluster: ownplan.Cluster{
		ID: known.ClusterID, Members: known.Members, Serving: s.Cluster.Seen.Get().Serving,
		Checked: s.Cluster.Checked.Get(), ResetEarlier: s.Cluster.WasResetBefore(s.started),
		Others: slices.DeleteFunc(s.Cluster.ServerURLs(), func(url string) bool { return url == s.Self.URL }),
	}}
	m := s.member
	if m == nil {
		f.Disk = ownplan.Disk{Data: s.folder.HasData(), Log: s.folder.HasLog(), Tombstone: s.folder.HasTombstone()}
		f.Disk.Name, err = s.folder.Name()
		return f, err
	}
	f.Member = &ownplan.Member{
		ID: m.ID(), Cluster: m.ClusterID(), Name: m.Name, Started: m.Started,
		Ready: m.IsReady(), Stopped: watched.Closed(m.Stopped()), CaughtUp: m.CaughtUp(), Listed: m.Listed(),
		RoundTrip: m.Network().RoundTrip,
	}
	if f.Member.Ready && !s.wasReady {
		s.wasReady = true
		s.Cluster.Refresh()
	}
	return f, nil
}

// publish writes the notes to the log, and then shows the status.
func (s *Member) publish(notes []ownplan.Note) {
	for _, note := range notes {
		switch {
		case note.Repeats:
			s.waiting.Infof("%s", note.Text)
		case note.Warning:
			logrus.Warn(note.Text)
		default:
			logrus.Info(note.Text)
		}
	}
	if next := s.memory.Status; next != s.State.Get() {
		s.State.Set(next)
	}
}

// Belongs reports whether the server is a voter, as a quorum has it, a standby, or was told to have no member.
func (s *Member) Belongs(ctx context.Context) bool {
	now := s.State.Get()
	if now.Phase != ownplan.Voter {
		return now.Phase == ownplan.Disabled || now.Phase == ownplan.Standby
	}
	list, err := s.Cluster.Roster(ctx)
	_, listed := list.Members.ByName(now.Name)
	return err == nil && listed
}
