package roles

import (
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/cluster/model"
)

const (
	// leaseDuration, renewDeadline and retryPeriod are upstream's.
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
	// fencedDeadline and fencedPeriod take their place where a successor always fences its predecessor.
	// The deadline only keeps a server that is cut off from reporting its child as active for good.
	fencedDeadline = time.Minute
	fencedPeriod   = 5 * time.Second
	// silenceLimit is three of the renewals that an active child asks its server for.
	silenceLimit = 3 * retryPeriod
	// apiLimit is how long a child's API server may be down while another is up.
	apiLimit = time.Second
)

// An identity names a Lease's holder. Upstream's is a host name, an underscore and a UUID.
type identity string

// fencedMark is between the Node and the random part in the identity of a child whose writes are fenced.
const fencedMark = "_quorate-"

// node returns the Node of a fenced holder, and "" for any other.
func (id identity) node() string {
	if node, _, fenced := strings.Cut(string(id), fencedMark); fenced {
		return node
	}
	return ""
}

// A claim is a role's record. A child's writes take effect only while it equals claim{Holder: that child}.
type claim struct {
	Holder identity `json:"holder"`
	// Released is set once the holder's server has given the role up.
	Released bool `json:"released,omitempty"`
}

// lostTo reports whether a fenced holder's server is down, or no longer in the cluster, as the server on self sees it.
func (id identity) lostTo(self string, verdict liveness.Verdict, roster model.Roster) bool {
	lists := func(node string) bool {
		return slices.ContainsFunc(roster.Current(), func(s model.Server) bool { return s.Node == node })
	}
	node := id.node()
	return node != "" && (verdict.IsDown(node) || (lists(self) && !lists(node)))
}

// A seenLease is what a server has seen of a Lease.
type seenLease struct {
	holder identity
	// version is the Lease's resourceVersion, and since is when this server first saw that.
	version  string
	since    time.Time
	duration time.Duration
	// lost is as for lostTo. disproved is set if the holder has been lost ever since it took the Lease, which
	// shows that it works. Two servers that each count as down would otherwise take the role from each other without end.
	lost, disproved bool
}

// after adds the next look, which has all but since and disproved.
func (s seenLease) after(next seenLease, now time.Time) seenLease {
	first := s.since.IsZero()
	if next.since = s.since; first || next.version != s.version {
		next.since = now
	}
	next.disproved = next.lost && !first && (next.holder != s.holder || s.disproved)
	return next
}

func (s seenLease) expiry() time.Time { return s.since.Add(s.duration) }

// A cause is why a role begins or ends on a server. It completes a sentence in the log.
type cause string

const (
	none cause = ""

	vacant     cause = "no other was active"
	released   cause = "the last one has stopped"
	serverLost cause = "the last one's server does not answer"
	expired    cause = "the last one's Lease has expired"

	deposed    cause = "another has taken over"
	unrenewed  cause = "its Lease could not be renewed"
	silent     cause = "it has stopped answering"
	apiDown    cause = "this server's Kubernetes API is down"
	newCluster cause = "the cluster was reset"
)

// mayTake says why self may take the Lease, if it may. A holder that is not fenced keeps it until it expires.
func mayTake(self identity, s seenLease, record claim, now time.Time) cause {
	switch {
	case s.holder == "" || s.holder == self:
		return vacant
	case s.holder.node() == self.node(), record == claim{Holder: s.holder, Released: true}:
		return released
	case s.lost && !s.disproved:
		return serverLost
	case !now.Before(s.expiry()):
		return expired
	}
	return none
}

// A term is what the server of an active child knows.
type term struct {
	// renewed is when the last renewal that succeeded was sent, and heard when the child last asked for one.
	renewed, heard time.Time
	// apiDown is since when only other API servers than the child's have been up, or zero.
	apiDown time.Time
	// allFence is set if every server fences the holder from which it takes the Lease.
	allFence bool
	// reset is set if the server is in another cluster than when the term began.
	reset bool
}

// deadline is when the child must be gone, unless the Lease is renewed.
func (t term) deadline() time.Time {
	if t.allFence {
		return t.renewed.Add(fencedDeadline)
	}
	return t.renewed.Add(renewDeadline)
}

func (t term) renewalIsDue(now time.Time) bool {
	if t.allFence {
		return now.Sub(t.renewed) >= fencedPeriod
	}
	return now.Sub(t.renewed) >= retryPeriod
}

// mustEnd says why the server gives the role up, if it does.
func (t term) mustEnd(now time.Time) cause {
	switch {
	case t.reset:
		return newCluster
	case !now.Before(t.deadline()):
		return unrenewed
	case now.Sub(t.heard) >= silenceLimit:
		return silent
	case !t.apiDown.IsZero() && now.Sub(t.apiDown) >= apiLimit:
		return apiDown
	}
	return none
}
