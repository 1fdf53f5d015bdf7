package etcd

import (
	"context"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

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

// campaignIfAlone spares the only voter the wait of up to a second in which raft lets others be heard.
func (m *Member) campaignIfAlone() {
	id := uint64(m.ID())
	for time.Since(m.Started) < m.ElectionTimeout() && m.Leader() == 0 && m.pause(5*time.Millisecond) {
		if len(m.Listed().Voters()) > 1 {
			return
		}
		// Until raft has applied its whole log, its voters may be those of long ago, and a campaign can make it panic.
		status := raftStatus()
		voters := status.Config.Voters.IDs()
		if _, votes := voters[id]; status.ID == id && status.Applied >= status.GetCommit() && votes && len(voters) == 1 {
			_ = m.server.Process(context.Background(), &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &id, To: &id}) // fails once it has stopped
		}
	}
}

// followLeaders tells the gate of each new leader, until the member stops.
func (m *Member) followLeaders() {
	for {
		changed := m.LeaderChanged()
		m.gate.tenure.of(m)
		select {
		case <-m.Stopped():
			return
		case <-changed:
		}
	}
}

func (m *Member) votes() bool { return !m.server.IsLearner() }
