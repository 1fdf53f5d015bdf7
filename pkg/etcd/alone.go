package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/standin"
)

const (
	standInStep = 2 * time.Millisecond
	// standInTimeout allows for a large backlog of entries to apply.
	standInTimeout = 5 * time.Minute
)

// withDatabase calls read, unless the member has stopped. etcd keeps its database open meanwhile.
func (m *Member) withDatabase(read func(backend.Backend)) error {
	done := make(chan error, 1)
	m.server.GoAttach(func() {
		var err error
		defer func() { done <- err }()
		defer contain("read its database", &err) // as when a leader has just sent another
		read(m.server.Backend())
	})
	select {
	case err := <-done:
		return err
	case <-m.server.StopNotify():
		return etcderrors.ErrStopped
	}
}

// Pair returns the two voters as the member has applied them, or the zero value.
func (m *Member) Pair() standin.Pair {
	var members quorum.Members
	var gone int
	if len(m.Listed().Voters()) != 2 || m.withDatabase(func(db backend.Backend) {
		listed, removed := schema.NewMembershipBackend(zap.NewNop(), db).MustReadMembersFromBackend()
		for id, e := range listed {
			members = append(members, quorum.Member{ID: quorum.ID(id), Learner: e.IsLearner})
		}
		gone = len(removed)
	}) != nil {
		return standin.Pair{}
	}
	return standin.PairOf(members, gone)
}

// Applied returns the last entry that the member has applied, in this run or before.
func (m *Member) Applied() uint64 {
	var stored uint64
	if m.withDatabase(func(db backend.Backend) { stored, _ = schema.ReadConsistentIndex(db.ReadTx()) }) != nil {
		return m.server.AppliedIndex()
	}
	return max(stored, m.server.AppliedIndex())
}

// A Survivor is a member that may have to go on without the other of two voters. It is not safe for concurrent use.
type Survivor struct {
	member *Member
	reader logReader
}

// Survivor returns the member as one.
func (m *Member) Survivor() *Survivor { return &Survivor{member: m} }

// Log returns what the member's whole log says of the voters.
func (s *Survivor) Log() (standin.Log, error) {
	applied := s.member.Applied()
	if err := s.reader.read(s.member.folder.logFiles(), applied); err != nil {
		return standin.Log{}, fmt.Errorf("read the member's log: %w", err)
	}
	return s.reader.tail.Log(applied, s.member.Pair())
}

// StandIn removes the other voter without its vote, after it has written a key. Only a member that has won the
// witness may call it. After an error the member has been stopped, and its next start is an ordinary one.
func (s *Survivor) StandIn(ctx context.Context, p standin.Pair, key string, value []byte) error {
	ctx, cancel := context.WithTimeout(ctx, standInTimeout)
	defer cancel()
	self := s.member.ID()
	in := &standing{Survivor: s, ctx: ctx, other: p.Other(self), announcement: &pb.PutRequest{Key: []byte(key), Value: value}}
	s.member.stoodIn.Store(uint64(in.other))
	err := standin.Run(ctx, in, self, p)
	if err != nil {
		go s.member.server.HardStop()
		<-s.member.Stopped()
	}
	return err
}

// standing is the standin.Member of one call to StandIn.
type standing struct {
	*Survivor
	ctx          context.Context
	other        quorum.ID
	announcement *pb.PutRequest
	announced    chan struct{}
}

func (s *standing) Status() raft.Status { return raftStatus() }

func (s *standing) Mute() {
	// etcd connects to its peers anew when it applies a database.
	for s.member.Applied() < s.Status().GetCommit() && s.Pause(s.ctx) == nil {
	}
	s.member.mute(s.other)
}

func (s *standing) Step(ctx context.Context, m *raftpb.Message) {
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond) // a proposal waits for as long as there is no leader
	defer cancel()
	_ = s.member.server.Process(ctx, m) // the next look at raft's status shows whether it is needed again
}

func (s *standing) Lists(id quorum.ID) bool {
	_, listed := s.member.Listed().ByID(id)
	return listed
}

func (s *standing) Announce(ctx context.Context) bool {
	if s.announced == nil {
		s.announced = make(chan struct{})
		go func() {
			defer close(s.announced)
			for !s.put(ctx) && s.Pause(ctx) == nil {
			}
		}()
	}
	return watched.Closed(s.announced)
}

// put reports false if it is worth trying again. A full database must not keep the member from going on.
func (s *standing) put(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := s.member.server.Put(ctx, s.announcement)
	return err == nil || errors.Is(err, etcderrors.ErrNoSpace) || errors.Is(err, etcderrors.ErrCorrupt)
}

func (s *standing) Pause(ctx context.Context) error {
	if watched.Pause(ctx, standInStep, nil); watched.Closed(s.member.Stopped()) {
		return etcderrors.ErrStopped
	}
	return ctx.Err()
}
