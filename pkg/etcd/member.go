// Package etcd runs the embedded member, keeps its identity on disk, and probes members.
//
// A member may stop at any moment while its server lives on. Everything here
// is safe to call afterwards, and no client can crash the process by doing so.
package etcd

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"google.golang.org/grpc"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/impair"
	"quorate.dev/quorate/pkg/etcd/internal/raftlog"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Member is a running etcd member.
type Member struct {
	Name    string
	PeerURL string
	Started time.Time

	embedded *embed.Etcd
	server   *etcdserver.EtcdServer
	gate     *gate
	folder   Folder
	// settled is the commit index of about a second ago.
	settled atomic.Uint64
	durable atomic.Uint64
	// stoodIn is the member whose acknowledgements this one has made up, if any.
	stoodIn atomic.Uint64
	// isolating guards isolated, which keeps unmute from undoing Isolate.
	isolating sync.Mutex
	isolated  bool
	disk      watched.Value[impair.Disk]
	network   watched.Value[impair.Network]
	close     sync.Once

	// defragmented is the database as it was last defragmented in this run.
	defragmented watched.Value[purge]
	scrubbing    scrubbing
	// forgotten is the entry before which the log's files are to be deleted, however few there are.
	forgotten atomic.Uint64
}

// Start starts a member. It does not wait for a quorum.
func Start(o Options) (*Member, error) {
	folder := Folder{o.Dir}
	if len(o.Join) > 0 && !folder.HasLog() {
		err := cmp.Or(datadir.Remove(folder.file(supersededMark)), datadir.Remove(folder.file(corruptMark)), folder.mark(unservedMark), folder.mark(ownFile))
		if err != nil {
			return nil, err
		}
	} else if !datadir.Exists(folder.file(ownFile)) { // an earlier release, a reset or a restore has left the data
		if err := folder.MarkOwn(folder.Database()); err != nil {
			return nil, err
		}
	}
	cfg := o.embedConfig()
	maxLogFiles := int(cfg.MaxWalFiles)
	cfg.MaxWalFiles = 0 // boundLog deletes them, and etcd would exit over a file that has just gone
	g := newGate()
	g.stopping, g.witness = o.Stopping, o.Witness
	// Unlike chained interceptors, these run before etcd's own, which can panic too.
	cfg.GRPCAdditionalServerOptions = append(proxy.ServerTuning(), grpc.UnaryInterceptor(g.unary), grpc.StreamInterceptor(g.stream))
	e, err := embed.StartEtcd(cfg)
	if err != nil {
		return nil, fmt.Errorf("start etcd member %s: %w", o.Name, err)
	}
	m := &Member{Name: o.Name, PeerURL: PeerURL(o.IP), Started: time.Now(), embedded: e, server: e.Server, gate: g, folder: folder}
	g.open(func() bool { return m.present() && o.Current(m.ClusterID()) }, m)
	limits := raftlog.Limits{Snapshot: e.Server.Cfg.SnapshotCount, CatchUp: e.Server.Cfg.SnapshotCatchUpEntries}
	e.Server.GoAttach(func() { m.boundLog(limits, maxLogFiles) })
	go m.monitor()
	go m.campaignIfAlone()
	go m.commitWhenDue()
	go m.watchDisk()
	go m.followLeaders()
	return m, nil
}

// present is false from the moment that calls into the member become unsafe.
func (m *Member) present() bool {
	return !watched.Closed(m.server.StoppingNotify()) && m.server.IsMemberExist(m.server.MemberID())
}

// monitor samples the commit index, and ends watches once the member is out:
// etcd would leave them open and silent.
func (m *Member) monitor() {
	const samples = 10
	var history [samples]uint64
	defer m.gate.turnAway(forever)
	for i := 0; m.pause(time.Second / samples); i = (i + 1) % samples {
		m.settled.Store(history[i])
		history[i] = m.server.CommittedIndex()
		// etcd raises the commit index just before it saves those entries, and saves them before it raises it again.
		if before := history[(i+samples-1)%samples]; history[i] > before {
			m.durable.Store(before)
		}
		if m.IsReady() && !m.present() {
			m.gate.turnAway(forever)
		}
	}
}

// pause waits for a loop's next turn, and reports whether the member still runs.
func (m *Member) pause(period time.Duration) bool {
	watched.Pause(context.Background(), watched.Beat(period), m.Stopped())
	return !watched.Closed(m.Stopped())
}

// ID returns the member's ID.
func (m *Member) ID() quorum.ID { return quorum.ID(m.server.MemberID()) }

// ClusterID returns the ID of the member's cluster.
func (m *Member) ClusterID() quorum.ID { return quorum.ID(m.server.Cluster().ID()) }

// Ready closes once the member has reached a quorum and serves clients.
func (m *Member) Ready() <-chan struct{} { return m.server.ReadyNotify() }

// IsReady reports whether Ready has closed.
func (m *Member) IsReady() bool { return watched.Closed(m.Ready()) }

// Stopped closes when the member stops. That alone does not prove that it was removed.
func (m *Member) Stopped() <-chan struct{} { return m.server.StoppingNotify() }

// Leader returns the leader as this member knows it, or zero.
func (m *Member) Leader() quorum.ID {
	if watched.Closed(m.Stopped()) || m.Hung() {
		return 0
	}
	return quorum.ID(m.server.Leader())
}

// Leads reports whether m, which may be nil, is the leader.
func (m *Member) Leads() bool { return m != nil && m.IsReady() && m.Leader() == m.ID() }

// LeaderChanged closes when this member next learns of a new leader.
func (m *Member) LeaderChanged() <-chan struct{} { return m.server.LeaderChangedNotify() }

// Settled returns what was committed a second ago, which a healthy member has
// applied. It is zero if m is nil.
func (m *Member) Settled() uint64 {
	if m == nil {
		return 0
	}
	return m.settled.Load()
}

// Listed returns this member's own copy of the member list, which may be behind.
func (m *Member) Listed() (members quorum.Members) {
	for _, e := range m.server.Cluster().Members() {
		members = append(members, NewMember(uint64(e.ID), e.Name, e.PeerURLs, e.IsLearner))
	}
	return members
}

// NewMember converts an entry of one of etcd's member lists.
func NewMember(id uint64, name string, peerURLs []string, learner bool) quorum.Member {
	m := quorum.Member{ID: quorum.ID(id), Name: name, Learner: learner}
	if len(peerURLs) > 0 {
		m.PeerURL = peerURLs[0]
	}
	return m
}

// CaughtUp reports whether the member has a leader and has applied all that it knows of.
func (m *Member) CaughtUp() bool {
	return m.Leader() != 0 && m.server.AppliedIndex() > 0 && m.server.AppliedIndex() >= m.Settled()
}

// Progress says how far the member has come, by entries or by receiving a database.
func (m *Member) Progress() quorum.Progress {
	return quorum.Progress{Applied: m.server.AppliedIndex(), Bytes: m.folder.received()}
}

// Drain sends clients to other members for d, and waits for the calls under way.
func (m *Member) Drain(ctx context.Context, d time.Duration) error {
	m.gate.turnAway(d)
	return m.gate.calls.await(ctx)
}

// Close stops the member, after giving the calls under way a moment to finish.
// A leader should hand over first.
func (m *Member) Close() {
	m.close.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = m.Drain(ctx, forever) // those still running fail with the member
		// Without this, embed would wait for a member that never became ready,
		// and a leader for a hand-over that has already failed.
		// It ends only after the last snapshot stream, which embed then cuts off.
		go m.server.HardStop()
		<-m.Stopped()
		m.embedded.Close()
	})
}
