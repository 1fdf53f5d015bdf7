package etcd

import (
	"context"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// lostWriteGrace is how long a write from before an election may take, once the member has caught up with the new leader.
const lostWriteGrace = 100 * time.Millisecond

// Leadership returns the term of the last entry that the member has applied, and its leader or zero.
// The term may be older than that leader's, but never newer, because it is read first.
func (m *Member) Leadership() (term uint64, leader quorum.ID) {
	term = m.server.Term()
	return term, m.Leader()
}

// Committed returns the member's commit index.
func (m *Member) Committed() uint64 { return m.server.CommittedIndex() }

// ElectionTimeout returns how long raft waits for a silent leader.
func (m *Member) ElectionTimeout() time.Duration { return m.server.Cfg.ElectionTimeout() }

// AwaitElection delays new writes until there is a new leader, or for HoldTime. They would be sent to the old one.
func (m *Member) AwaitElection() { m.holdWrites(m.HoldTime()) }

// Campaign starts an election at once, as if the leader of term had handed over to this member.
// earlier is how many others may have tried since. It reports false if there is a new leader already.
func (m *Member) Campaign(ctx context.Context, lost quorum.ID, term uint64, earlier int) bool {
	switch m.Leader() {
	case lost:
	case 0: // each failed campaign has raised raft's term, and raft ignores a message from an older one
		term += uint64(earlier)
	default:
		return false
	}
	return term > 0 && m.server.Process(ctx, &raftpb.Message{
		Type: raftpb.MsgTimeoutNow.Enum(), From: new(uint64(lost)), To: new(uint64(m.ID())), Term: &term,
	}) == nil
}

// endLostWrites fails the writes that went to a leader which has been replaced. etcd would let each wait for 7 s.
// They cannot be repeated, since a leader that was only frozen may still pass them on.
func (m *Member) endLostWrites() {
	for changed := m.LeaderChanged(); ; {
		select {
		case <-m.Stopped():
			return
		case <-changed:
		}
		changed = m.LeaderChanged()
		if end := m.gate.nextLeader(); end != nil {
			go m.afterCatchingUp(end)
		}
	}
}

// afterCatchingUp calls do once every write that the new leader took over has been answered.
func (m *Member) afterCatchingUp(do func()) {
	err := wait.PollUntilContextTimeout(context.Background(), 10*time.Millisecond, m.server.Cfg.ReqTimeout(), true, func(ctx context.Context) (bool, error) {
		return m.CatchUp(ctx) == nil, nil // it fails at each change of leader
	})
	if err == nil {
		time.AfterFunc(lostWriteGrace, do)
	}
}
