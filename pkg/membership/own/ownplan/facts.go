package ownplan

import (
	"errors"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Facts is what a server can see without asking anyone.
type Facts struct {
	Now time.Time
	// Member is nil from a Stop until the next Start has succeeded.
	Member *Member
	// Disk is needed only while Member is nil.
	Disk    Disk
	Cluster Cluster
	// Last is the result of the last action.
	Last Result
}

// Disk is the member's folder.
type Disk struct {
	// Name is the member's, or "".
	Name string
	// Data is set if a member has left anything there, and Log if that includes a raft log.
	Data, Log bool
	// Tombstone is set if the member is marked as removed.
	Tombstone bool
}

// Member is the server's own member.
type Member struct {
	ID, Cluster quorum.ID
	Name        string
	Started     time.Time
	// Ready is set once it has reached a quorum, and Stopped once it has stopped by itself.
	Ready, Stopped bool
	// CaughtUp is set if it has a leader, and has applied all that it knows of.
	CaughtUp bool
	// RoundTrip is that to the farthest other member.
	RoundTrip time.Duration
	// Listed is its own copy of the member list, which may be behind.
	Listed quorum.Members
}

// Cluster is the cluster as the server last knew it. It may be out of date, so it only prompts questions.
type Cluster struct {
	// ID is zero until a founder has first seen its own cluster.
	ID      quorum.ID
	Members quorum.Members
	// Serving is set if some voter takes calls.
	Serving bool
	// Checked is set once the other servers have been asked about a reset.
	Checked bool
	// ResetEarlier is set if a reset made this cluster before this server started.
	ResetEarlier bool
	// Others lists the URLs of the other servers.
	Others []string
}

// supersedes reports whether a member belongs to the cluster as it was before a reset.
func (c Cluster) supersedes(m Member) bool { return c.Checked && c.ID != 0 && c.ID != m.Cluster }

// Result is the outcome of an action. Each action says which fields it fills, beyond Err.
type Result struct {
	Err     error
	Members quorum.Members
	Ledger  quorum.Ledger
	// Outvoted is the server's last member that the other of two voters has gone on without.
	Outvoted quorum.ID
	// Yes answers CheckData and Probe.
	Yes  bool
	Path string
}

// ErrUnregistered is ReadRegistry's answer to a server that may not ask for a member.
var ErrUnregistered = errors.New("this server is not in the list of servers; if its Node was deleted, restart it")

// ErrQueued is Ask's answer to a request that is neither met nor refused.
var ErrQueued = errors.New("etcd takes a new member only when its voters have been connected for 5 s")

// AnswerOf returns the result of an Ask that the leader has answered.
func AnswerOf(verdicts []quorum.Verdict) error {
	switch {
	case len(verdicts) == 1 && verdicts[0].Done:
		return nil
	case len(verdicts) == 1 && verdicts[0].Refusal != nil:
		return verdicts[0].Refusal
	}
	return ErrQueued
}

// reasonOf returns why the leader has refused a request, or "" for any other outcome.
func reasonOf(err error) quorum.Reason {
	if refusal, ok := errors.AsType[*quorum.Refusal](err); ok {
		return refusal.Reason
	}
	return ""
}

// lacks reports whether a quorum has answered, and has listed the members without this one.
func (r reply) lacks(id quorum.ID) bool {
	_, listed := r.Members.ByID(id)
	return r.done && r.Err == nil && !listed
}
