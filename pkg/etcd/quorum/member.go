// Package quorum decides which changes to etcd's member list are safe.
//
// It does no I/O and reads no clock: equal views get equal answers. An answer
// covers one change, so callers act once and observe again before the next.
// Only a voter that has just answered a probe counts towards a majority.
package quorum

import (
	"slices"
	"strconv"
	"strings"
)

// ID is a member's or a cluster's ID. It prints in hexadecimal, as etcdctl does.
type ID uint64

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText keeps IDs readable, and whole where numbers are floats.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reverses MarshalText.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*id = ID(n)
	return err
}

// Member is one entry of etcd's member list, with what a probe found.
type Member struct {
	ID      ID     `json:"id"`
	Name    string `json:"name"`
	PeerURL string `json:"peerURL"`
	Learner bool   `json:"learner,omitempty"`

	Health Health `json:"health,omitempty"`
	// Applied is the last raft index that the member has applied.
	Applied uint64 `json:"applied,omitempty"`
	// Leaving is set once its server has begun to stop it.
	Leaving bool `json:"leaving,omitempty"`
	// Impaired is set while its disk is slow or its link is lossy. Its vote still counts, but it should not lead.
	Impaired bool `json:"impaired,omitempty"`
	// Stalled is set on a learner that has stopped making progress.
	Stalled bool `json:"stalled,omitempty"`
	// Unreachable is set on a learner whose peer port the leader cannot reach.
	Unreachable bool `json:"unreachable,omitempty"`
	// NotReady is set once its Lease has lapsed for both thresholds.
	NotReady bool `json:"notReady,omitempty"`
	// Witness says whether it could go on without the other of two voters.
	Witness Witnessed `json:"witness,omitempty"`
}

// Witnessed is how a voter stands with the witness. The zero value means that it has none that it can use.
type Witnessed string

// A voter is Paired if it could go on alone now, and Pairing if it will be in a moment.
const (
	Pairing Witnessed = "Pairing"
	Paired  Witnessed = "Paired"
)

// Progress is how far a learner has come.
type Progress struct {
	Applied uint64 `json:"applied"`
	// Bytes grows while it receives the leader's database.
	Bytes uint64 `json:"bytes"`
}

// Health is the result of a probe. The zero value means that there was no answer.
type Health string

// A member is Healthy if it answered, knows the leader, and has applied what
// was committed a second ago.
const (
	Silent     Health = ""
	Leaderless Health = "Leaderless"
	Lagging    Health = "Lagging"
	Healthy    Health = "Healthy"
)

// NodeOf returns the name of the Node that a member's name points to, or "" for
// a member that quorate did not name.
func NodeOf(name string) string {
	dash := len(name) - len("-01234567")
	if dash < 1 || name[dash] != '-' || strings.TrimLeft(name[dash+1:], "0123456789abcdef") != "" {
		return ""
	}
	return name[:dash]
}

// Node returns the name of the member's Node.
func (m Member) Node() string { return NodeOf(m.Name) }

// String returns the member's name, or its ID if it has none.
func (m Member) String() string {
	if m.Name == "" {
		return m.ID.String()
	}
	return m.Name
}

// Members is a member list.
type Members []Member

// Find returns the first member that matches.
func (ms Members) Find(match func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(ms, match); i >= 0 {
		return ms[i], true
	}
	return Member{}, false
}

// ByID finds a member by its ID.
func (ms Members) ByID(id ID) (Member, bool) {
	return ms.Find(func(m Member) bool { return m.ID == id })
}

// ByName finds a member by its name.
func (ms Members) ByName(name string) (Member, bool) {
	return ms.Find(func(m Member) bool { return m.Name == name })
}

// OfNode finds a Node's member.
func (ms Members) OfNode(node string) (Member, bool) {
	return ms.Find(func(m Member) bool { return node != "" && m.Node() == node })
}

// Filter returns the members that match.
func (ms Members) Filter(match func(Member) bool) Members {
	return slices.DeleteFunc(slices.Clone(ms), func(m Member) bool { return !match(m) })
}

// Without returns the list as it would be with one member gone.
func (ms Members) Without(id ID) Members {
	return ms.Filter(func(m Member) bool { return m.ID != id })
}

// Voters returns the members that vote.
func (ms Members) Voters() Members {
	return ms.Filter(func(m Member) bool { return !m.Learner })
}

// Dependable reports whether the member is healthy and means to stay so.
func (m Member) Dependable() bool { return m.Health == Healthy && !m.Leaving }

// Tolerance returns how many more voters can fail. Below zero, quorum is lost.
func (ms Members) Tolerance() int {
	if ms.Paired() {
		return 1
	}
	voters := ms.Voters()
	return len(voters.Filter(func(m Member) bool { return m.Health == Healthy })) - Majority(len(voters))
}

// Paired reports whether there are two voters, and either could go on without the other.
func (ms Members) Paired() bool {
	voters := ms.Voters()
	return len(voters) == 2 && !slices.ContainsFunc(voters, func(m Member) bool { return !m.Dependable() || m.Witness != Paired })
}

// Majority returns the votes that a cluster of so many voters needs.
func Majority(voters int) int { return voters/2 + 1 }
