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
	"slices"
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
	// Retired is Joining while the cluster refuses this server.
	Retired Phase = "Retired"
	// Standby is Joining while the cluster has no seat for it.
	Standby Phase = "Standby"
)

// State is a server's place in etcd.
type State struct {
	Phase Phase
	// Name is that of its present or last member.
	Name string
	// Text says the same to an operator.
	Text string
	// Retired is set while the cluster bars the server from joining.
	Retired bool
}

// Out reports whether the server will have no member for the rest of its run.
func (s State) Out() bool { return s.Phase == Removed || s.Phase == Disabled }

// Seatless reports whether the server has no member, and is not about to get one.
func (s State) Seatless() bool { return s.Out() || s.Phase == Retired || s.Phase == Standby }

// Settled reports whether the server is where it is going to stay.
func (s State) Settled() bool { return s.Phase == Voter || s.Seatless() }

// Values configures a Seat.
type Values struct {
	Self    serverapi.Server
	Etcd    etcd.Options
	Cluster *cluster.Cluster
	// Submit puts requests to the leader.
	Submit func(context.Context, serverapi.Submission) (serverapi.Ruling, error)
	// Founded is set only for a data dir that has never belonged to a cluster and
	// is to found one. It must durably end that state.
	Founded func() error
	// Leave is set by --disable-etcd.
	Leave bool
	// StaysOut, if set, is the status text of a removed server that quorate itself has restarted.
	StaysOut string
}

// Seat is a server's place in etcd.
type Seat struct {
	State watched.Value[State]

	Values
	folder  etcd.Folder
	started time.Time
	// joinedAs is the name of the last member that this run asked for.
	joinedAs string
	// voted is set once a member has been a ready voter in this run.
	voted   bool
	waiting logging.Once
}

// New returns a Seat that has yet to Run.
func New(v Values) *Seat {
	s := &Seat{Values: v, folder: etcd.Folder{Dir: v.Etcd.Dir}, started: time.Now()}
	if v.Leave && !s.folder.HasLog() {
		s.State.Set(disabled(""))
	} else if v.StaysOut != "" && !v.Leave {
		s.State.Set(State{Phase: Removed, Text: v.StaysOut})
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
	if resume && s.joinedAs == "" && !s.voted {
		if err := s.checkNotACopy(ctx, name); err != nil {
			return nil, err
		}
		if resume, err = s.sound(ctx); err != nil {
			return nil, err
		}
	}
	if !resume && s.Leave {
		return nil, s.leaveDamaged(ctx, name)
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
	for s.superseded(m) && !s.gone(ctx, m) {
		s.wait(ctx, Joining, "the cluster has been reset; waiting for its new quorum, trying %s", s.whom())
		if !watched.Pause(ctx, pollInterval, nil) {
			return nil
		}
	}
	if !s.superseded(m) && !s.gone(ctx, m) {
		if m.IsReady() || m.Name != s.joinedAs {
			s.wait(ctx, Starting, "member %s stopped, and no quorum confirms a removal; starting it again", m.Name)
			watched.Pause(ctx, pollInterval, nil)
		}
		return nil
	}
	if s.superseded(m) {
		if err := s.folder.MarkSuperseded(); err != nil {
			return err
		}
	}
	if err := s.folder.Bury(); err != nil {
		return err
	}
	ledger, ok := s.ledger(ctx)
	if !ok {
		return nil
	}
	// A member that never served in this run was gone before it, and this is the start that it needs.
	served := m.IsReady() && !s.superseded(m) && !slices.Contains(ledger.Evicted, m.ID())
	switch {
	case s.Leave:
		logrus.Infof("Member %s has left etcd, as --disable-etcd asks. This server serves the Kubernetes API through the other members.", m.Name)
		s.State.Set(disabled(m.Name))
	case s.superseded(m) && s.Cluster.WasResetBefore(s.started):
		// It heard of the reset late, but this start is still the one that it needs.
		logrus.Infof("Member %s belongs to the cluster as it was before the reset; joining again under a new name", m.Name)
		s.voted = false
	case slices.Contains(ledger.Benched, m.ID()) && !ledger.Ordered(s.Self.Node, m.ID()):
		logrus.Infof("Member %s has left etcd, for the cluster's size or as it was replaced. This server is now a standby.", m.Name)
		s.voted = false
		s.State.Set(State{Phase: Standby, Text: "standby; serving through the other servers"})
	case s.voted || served || (m.Name == s.joinedAs && ledger.Ordered(s.Self.Node, m.ID())):
		remedy := "restart it with the same flags (systemctl restart quorate)"
		if ledger.Retires(s.Self.Node) {
			remedy = "run `quorate member allow " + s.Self.Node + "` and " + remedy
		}
		logrus.Warnf("Member %s was removed from etcd. This server stays up and serves the Kubernetes API through the other members. "+
			"To rejoin as a new member, %s.", m.Name, remedy)
		s.State.Set(State{Phase: Removed, Retired: ledger.Retires(s.Self.Node), Name: m.Name, Text: fmt.Sprintf("etcd member %s was removed; serving through the other servers; to rejoin, %s", m.Name, remedy)})
	default:
		logrus.Infof("Member %s is no longer in the cluster; joining again under a new name", m.Name)
	}
	return nil
}

// gone reports whether a quorum lists the members without it.
func (s *Seat) gone(ctx context.Context, m *etcd.Member) bool {
	standing, err := s.Cluster.Standing(ctx)
	_, listed := standing.Members.ByID(m.ID())
	return err == nil && !listed
}

// superseded reports whether the member belongs to the cluster as it was before a reset.
func (s *Seat) superseded(m *etcd.Member) bool {
	return s.Cluster.Checked.Get() && !s.Cluster.Current(m.ClusterID())
}

// ledger reads the ledger, however long that takes, unless ctx ends.
func (s *Seat) ledger(ctx context.Context) (membership.Ledger, bool) {
	for {
		stored, err := cluster.LedgerRecord.Get(ctx, s.Cluster.Etcd)
		if err == nil || !watched.Pause(ctx, pollInterval, nil) {
			return stored.Value, err == nil
		}
	}
}

// Belongs reports whether the server is a voter, as a quorum has it, a standby, or was told to have no member.
func (s *Seat) Belongs(ctx context.Context) bool {
	state := s.State.Get()
	if state.Phase != Voter {
		return state.Phase == Disabled || state.Phase == Standby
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
	if !(State{Phase: phase}).Seatless() || s.State.Get().Phase != phase { // that wait may last for months
		s.waiting.Infof("etcd: %s", text)
	}
	s.set(State{Phase: phase, Name: s.State.Get().Name, Text: text, Retired: phase == Retired})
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
