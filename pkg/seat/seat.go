// Package seat looks after a server's own place in etcd: it founds, joins or
// resumes a member, notices when that member is gone, and then stays out or
// joins again.
//
// It takes nothing on a member's own word. Data is moved aside, and a tombstone
// written, only after a quorum has listed the members without it.
package seat

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

// Phase says where a server stands with etcd.
type Phase string

// The phases. Removed and Disabled last until the process ends.
const (
	Starting Phase = "Starting"
	Joining  Phase = "Joining"
	Learner  Phase = "Learner"
	Voter    Phase = "Voter"
	Removed  Phase = "Removed"
	Disabled Phase = "Disabled"
)

// State is a server's place in etcd.
type State struct {
	Phase Phase
	// Name is that of its present or last member.
	Name string
	// Text says the same to an operator.
	Text string
}

// Out reports whether the server will have no member for the rest of its run.
func (s State) Out() bool { return s.Phase == Removed || s.Phase == Disabled }

// Settled reports whether the server is where it is going to stay.
func (s State) Settled() bool { return s.Phase == Voter || s.Out() }

// Values configures a Seat.
type Values struct {
	Self    serverapi.Server
	Etcd    etcd.Options
	Cluster *cluster.Cluster
	// Submit puts requests to the leader.
	Submit func(context.Context, serverapi.Submission) ([]membership.Verdict, error)
	// Founded is set only for a data dir that has never belonged to a cluster and
	// is to found one. It must durably end that state.
	Founded func() error
	// Leave is set by --disable-etcd.
	Leave bool
}

// Seat is a server's place in etcd.
type Seat struct {
	State watched.Value[State]

	Values
	folder etcd.Folder
	// joinedAs is the name of the last member that this run asked for.
	joinedAs string
	// voted is set once a member has been a ready voter in this run.
	voted   bool
	waiting logging.Once
}

// New returns a Seat that has yet to Run.
func New(v Values) *Seat {
	s := &Seat{Values: v, folder: etcd.Folder{Dir: v.Etcd.Dir}}
	if v.Leave && !s.folder.HasLog() {
		s.State.Set(disabled(""))
	} else {
		s.State.Set(State{Phase: Starting, Text: "starting etcd"})
	}
	return s
}

func disabled(name string) State {
	return State{Phase: Disabled, Name: name, Text: "no etcd member (--disable-etcd); serving through the other servers"}
}

// Run returns when the server is out, or when ctx ends and its member has stopped.
func (s *Seat) Run(ctx context.Context) error {
	for patience := publishPatience; !s.State.Get().Out(); patience *= 2 {
		m, err := s.start(ctx)
		if m == nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		s.Cluster.Local.Set(m)
		s.Cluster.Refresh()
		err = s.attend(ctx, m, min(patience, time.Minute))
		m.Close()
		s.Cluster.Local.Set(nil)
		s.Cluster.Refresh()
		if err != nil || ctx.Err() != nil {
			return err
		}
		if err := s.afterStop(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// start returns a running member, or nil if the server is to have none.
func (s *Seat) start(ctx context.Context) (*etcd.Member, error) {
	name, err := s.folder.Name()
	if err != nil {
		return nil, err
	}
	resume := s.folder.HasLog()
	if resume && s.folder.HasTombstone() && name != "" {
		if s.Leave {
			s.State.Set(disabled(name))
			return nil, nil
		}
		if resume, err = s.stillListed(ctx, name); err != nil {
			return nil, err
		}
	}
	if !resume && s.Founded == nil {
		return s.join(ctx)
	}
	if name == "" {
		name = etcd.NewName(s.Self.Node)
		if err := s.folder.SetName(name); err != nil {
			return nil, err
		}
	}
	if err := s.folder.Unbury(); err != nil {
		return nil, err
	}
	options := s.Etcd
	options.Name = name
	return etcd.Start(options)
}

// stillListed waits for a quorum to say whether the buried member is really gone.
func (s *Seat) stillListed(ctx context.Context, name string) (bool, error) {
	for {
		if standing, err := s.Cluster.Standing(ctx); err == nil {
			_, listed := standing.Members.ByName(name)
			return listed, nil
		}
		s.wait(ctx, Joining, "member %s is marked as removed (%s); waiting for a quorum to confirm that, trying %s", name, s.folder.Tombstone(), s.whom())
		if !watched.Pause(ctx, pollInterval, nil) {
			return false, ctx.Err()
		}
	}
}

// afterStop finds out why a member stopped. Unless it is gone, Run starts it again.
func (s *Seat) afterStop(ctx context.Context, m *etcd.Member) error {
	if !s.gone(ctx, m) {
		if m.IsReady() || m.Name != s.joinedAs {
			s.wait(ctx, Starting, "member %s stopped, and no quorum confirms a removal; starting it again", m.Name)
			watched.Pause(ctx, pollInterval, nil)
		}
		return nil
	}
	if err := s.folder.Bury(); err != nil {
		return err
	}
	switch {
	case s.Leave:
		logrus.Infof("Member %s has left etcd, as --disable-etcd asks. This server serves the Kubernetes API through the other members.", m.Name)
		s.State.Set(disabled(m.Name))
	case s.voted || s.orderedOut(ctx, m):
		logrus.Warnf("Member %s was removed from etcd. This server stays up and serves the Kubernetes API through the other members. "+
			"To rejoin as a new member, restart it with the same flags (systemctl restart quorate).", m.Name)
		s.State.Set(State{Phase: Removed, Name: m.Name, Text: fmt.Sprintf("etcd member %s was removed; serving through the other servers; restart to rejoin", m.Name)})
	default:
		logrus.Infof("Member %s is no longer in the cluster; joining again under a new name", m.Name)
	}
	return nil
}

// gone reports whether a quorum of the member's own cluster lists the members without it.
func (s *Seat) gone(ctx context.Context, m *etcd.Member) bool {
	standing, err := s.Cluster.Standing(ctx)
	_, listed := standing.Members.ByID(m.ID())
	return err == nil && !listed && standing.ClusterID == m.ClusterID()
}

// orderedOut reports whether an operator removed the learner that this run added.
func (s *Seat) orderedOut(ctx context.Context, m *etcd.Member) bool {
	if m.Name != s.joinedAs {
		return false
	}
	ledger, err := cluster.LedgerRecord.Get(ctx, s.Cluster.Etcd)
	return err == nil && ledger.Value.Ordered(s.Self.Node, m.ID())
}

// Belongs reports whether the server is a voter, as a quorum has it, or was told to have no member.
func (s *Seat) Belongs(ctx context.Context) bool {
	state := s.State.Get()
	if state.Phase != Voter {
		return state.Phase == Disabled
	}
	standing, err := s.Cluster.Standing(ctx)
	_, listed := standing.Members.ByName(state.Name)
	return err == nil && listed
}

func (s *Seat) set(state State) {
	if s.State.Get() != state {
		s.State.Set(state)
	}
}

// wait says what the server is waiting for, in the log and in its status.
func (s *Seat) wait(ctx context.Context, phase Phase, format string, args ...any) {
	if ctx.Err() != nil {
		return
	}
	text := fmt.Sprintf(format, args...)
	s.waiting.Infof("etcd: %s", text)
	s.set(State{Phase: phase, Name: s.State.Get().Name, Text: text})
}

// whom lists the other servers that this one knows of.
func (s *Seat) whom() string {
	var urls []string
	for _, url := range s.Cluster.ServerURLs() {
		if url != s.Self.URL {
			urls = append(urls, url)
		}
	}
	if len(urls) == 0 {
		return "no other server, since none is known (give one with --server)"
	}
	return strings.Join(urls, ", ")
}
