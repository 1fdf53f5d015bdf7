package ownplan

import (
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// An Action is one thing for a server to do.
type Action interface{ action() }

// The actions that ask, and change nothing on this host.
type (
	// ReadQuorum reads Members, and then Ledger and Outvoted, through a quorum of the cluster that the server belongs to.
	ReadQuorum struct{}
	// ReadRegistry finds out whether the server may ask for a member of a cluster. If not, its error
	// is ErrUnregistered, or a refusal for the reason NameTaken.
	ReadRegistry struct{ Cluster quorum.ID }
	// Ask puts a request to the leader. Its error is nil once the request is met: see AnswerOf.
	Ask struct{ quorum.Request }
	// Report tells the leader how far the learner has come.
	Report struct{}
	// Probe says Yes if the member answers at its listed address.
	Probe struct{ Member quorum.Member }
	// CheckData reads the member's log and database through. If they are corrupt it says Yes, with the cause as its error.
	CheckData struct{}
)

// The actions that are one durable write each.
type (
	// SetName names the member that is about to start.
	SetName struct{ Name string }
	// MoveAside moves the former member's data to Path.
	MoveAside struct{}
	// MarkRemoved writes the tombstone.
	MarkRemoved struct{}
	// ClearRemoved deletes the tombstone.
	ClearRemoved struct{}
	// MarkServed notes that the member is a voter.
	MarkServed struct{}
	// MarkSuperseded notes that a reset has replaced the member's cluster.
	MarkSuperseded struct{}
	// MarkFounded notes that the data dir may never found a cluster again.
	MarkFounded struct{}
)

// The actions that start or end something.
type (
	// Start starts the member. Without a log, it joins the members in Join, or founds a cluster if there are none.
	Start struct {
		Name string
		Join quorum.Members
	}
	// Stop stops the member.
	Stop struct{}
	// Wait does nothing until a time. It may end sooner, as when the member becomes ready or stops.
	Wait struct{ Until time.Time }
	// StayOut ends the calls to Next. The server runs on without a member.
	StayOut struct{}
	// Fail stops the server.
	Fail struct{ Err error }
)

func (ReadQuorum) action()     {}
func (ReadRegistry) action()   {}
func (Ask) action()            {}
func (Report) action()         {}
func (Probe) action()          {}
func (CheckData) action()      {}
func (SetName) action()        {}
func (MoveAside) action()      {}
func (MarkRemoved) action()    {}
func (ClearRemoved) action()   {}
func (MarkServed) action()     {}
func (MarkSuperseded) action() {}
func (MarkFounded) action()    {}
func (Start) action()          {}
func (Stop) action()           {}
func (Wait) action()           {}
func (StayOut) action()        {}
func (Fail) action()           {}
