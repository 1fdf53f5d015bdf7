// Package standin decides how one of two voters goes on without the other.
//
// The survivor stands in for the other: it gives its own raft the vote and the acknowledgements that the
// other would have sent, until it has committed that one's removal. Its member keeps running, so revisions,
// watches and waiting writes go on as after any election.
//
// With two voters the survivor is part of every majority. So its log has all that was ever committed, and
// the other can commit nothing without it. That holds only while the other never stands in too, which is
// for package pairing to ensure. This package does no I/O of its own and reads no clock.
package standin

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A Pair is a time during which a cluster has the same two voters. The zero value is none.
type Pair struct {
	// Voters are in the order of their IDs.
	Voters [2]quorum.ID `json:"voters"`
	// Removed counts the members that the cluster has removed. It shows that a third voter has come and gone.
	Removed int `json:"removed"`
}

// PairOf returns the zero value unless exactly two of the members vote.
func PairOf(members quorum.Members, removed int) Pair {
	voters := members.Voters()
	if len(voters) != 2 {
		return Pair{}
	}
	return Pair{[2]quorum.ID{min(voters[0].ID, voters[1].ID), max(voters[0].ID, voters[1].ID)}, removed}
}

// Has reports whether a member is one of the two.
func (p Pair) Has(id quorum.ID) bool { return id != 0 && slices.Contains(p.Voters[:], id) }

// Other returns the voter that is not self.
func (p Pair) Other(self quorum.ID) quorum.ID {
	if p.Voters[0] == self {
		return p.Voters[1]
	}
	return p.Voters[0]
}

// Log is what a member's whole log says of the voters.
type Log struct {
	// Applied is the pair as far as the member has applied its log.
	Applied Pair
	// Changes are in the rest of the log. The other voter may have committed and applied any of them.
	Changes []*raftpb.ConfChange
	// Term and Index are those of the last entry that was looked at.
	Term, Index uint64
}

// ErrVotersChange means that there may be a majority without this member.
var ErrVotersChange = errors.New("the voters were being changed when the other server was lost")

// MayBegin refuses unless the log has had no other voters than the pair's since that began.
func (l Log) MayBegin(self quorum.ID, p Pair) error {
	if l.Applied != p {
		return ErrVotersChange
	}
	return l.MayGoOn(self, p)
}

// MayGoOn is MayBegin for a member that is standing in already, and may have removed a learner since.
func (l Log) MayGoOn(self quorum.ID, p Pair) error {
	if l.Applied.Voters != p.Voters || slices.ContainsFunc(l.Changes, func(c *raftpb.ConfChange) bool {
		addsVoter := c.GetType() == raftpb.ConfChangeAddNode
		removesSelf := c.GetType() == raftpb.ConfChangeRemoveNode && quorum.ID(c.GetNodeId()) == self
		return addsVoter || removesSelf
	}) {
		return ErrVotersChange
	}
	return nil
}

// answer returns the message that raft is waiting for from the other voter, or nil. The log must have passed MayGoOn.
//
// Nothing may reach the other voter from the first acknowledgement on: raft would tell it to commit entries that it lacks.
func answer(s raft.Status, other quorum.ID, l Log) *raftpb.Message {
	m := &raftpb.Message{From: new(uint64(other)), To: new(s.ID), Term: new(s.GetTerm())}
	switch s.RaftState {
	case raft.StateFollower:
		m.Type = raftpb.MsgTimeoutNow.Enum()
	case raft.StatePreCandidate:
		m.Type, m.Term = raftpb.MsgPreVoteResp.Enum(), new(s.GetTerm()+1)
	case raft.StateCandidate:
		m.Type = raftpb.MsgVoteResp.Enum()
	default:
		// Only a log that ends in the leader's own term is certain to be the one that it commits.
		if l.Term != s.GetTerm() || l.Index <= s.Progress[uint64(other)].Match {
			return nil
		}
		m.Type, m.Index = raftpb.MsgAppResp.Enum(), new(l.Index)
	}
	return m
}

// removal returns the proposal that removes the other voter, or nil while raft would drop it.
// etcd's own call would refuse for 5 s after that voter has connected.
func removal(s raft.Status, other quorum.ID, l Log) *raftpb.Message {
	if s.RaftState != raft.StateLeader || l.Term != s.GetTerm() || len(l.Changes) > 0 {
		return nil
	}
	change, _ := proto.Marshal(&raftpb.ConfChange{Type: raftpb.ConfChangeRemoveNode.Enum(), NodeId: new(uint64(other))}) // it holds only numbers
	return &raftpb.Message{
		Type: raftpb.MsgProp.Enum(), From: new(s.ID), To: new(s.ID),
		Entries: []*raftpb.Entry{{Type: raftpb.EntryConfChange.Enum(), Data: change}},
	}
}

// A Tail follows the entries that are written to a log. The zero value has seen none.
type Tail struct {
	term, index uint64
	changes     []*raftpb.Entry
}

// Take adds the next entry that was written, which replaces any from its index on.
func (t *Tail) Take(e *raftpb.Entry) {
	t.term, t.index = e.GetTerm(), e.GetIndex()
	t.changes = slices.DeleteFunc(t.changes, func(old *raftpb.Entry) bool { return old.GetIndex() >= t.index })
	if e.GetType() == raftpb.EntryConfChange {
		t.changes = append(t.changes, e)
	}
}

// Log returns the log of a member that has applied an index. The pair must have been read after that index.
func (t *Tail) Log(applied uint64, pair Pair) (Log, error) {
	l := Log{Applied: pair, Term: t.term, Index: t.index}
	for _, e := range t.changes {
		if change := new(raftpb.ConfChange); e.GetIndex() > applied {
			if err := proto.Unmarshal(e.GetData(), change); err != nil {
				return Log{}, err
			}
			l.Changes = append(l.Changes, change)
		}
	}
	return l, nil
}
