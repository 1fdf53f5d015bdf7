package epoch

import (
	"reflect"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// Interval is how often a server compares epochs with the others.
	Interval = 3 * time.Second
	// callerLifetime is how long the claim of a server that called counts.
	callerLifetime = 3 * Interval
	// servedPrecision is how far ServedUntil may be behind on disk, which saves a write every few seconds.
	servedPrecision = time.Minute
)

// Memory is which cluster a running server belongs to, and what it has heard of others.
type Memory struct {
	Own
	// callers holds two claims of each other cluster that has called: the latest from a server with a
	// quorum, and the latest from one without. The second may be out of date, and must not hide the first.
	callers []caller
	// saved is what the server's files hold.
	saved Own
}

type caller struct {
	Claim
	at time.Time
}

// NewMemory starts from what the server's files hold.
func NewMemory(peers model.Roster, record Record) Memory {
	own := Own{Peers: peers, Record: record}
	return Memory{Own: own, saved: own}
}

// Confirm takes the members and servers that a quorum has just listed, and reports whether they are news.
// A list from another cluster is ignored: whether to join that one is for Weigh to decide.
func (m *Memory) Confirm(list model.Roster, now time.Time) (changed bool) {
	if own := m.Peers.ClusterID; (own != 0 && own != list.ClusterID) || list.Epoch < m.Peers.Epoch {
		return false
	}
	m.Stretch = m.Stretch.Extend(now)
	if list.Equal(m.Peers) {
		return false
	}
	m.Peers = list
	return true
}

// Claim returns what the server tells others.
func (m *Memory) Claim(serving bool, now time.Time) Claim {
	return Claim{Peers: m.Peers, Record: m.Record.For(m.Peers.ClusterID), Serving: serving, Now: now}
}

// Hear notes the claim of a server that has called. It reports whether Weigh should run at once.
func (m *Memory) Hear(theirs Claim, now time.Time) (urgent bool) {
	id := theirs.Peers.ClusterID
	if id == m.Peers.ClusterID {
		return false
	}
	others := slices.DeleteFunc(slices.Clone(m.callers), func(c caller) bool { return c.Peers.ClusterID == id && c.Serving == theirs.Serving })
	urgent = len(others) == len(m.callers) && theirs.Peers.Epoch >= m.Peers.Epoch
	m.callers = append(others, caller{theirs.Received(now), now})
	return urgent
}

// Weigh acts on the claims of the servers that were asked, and of those that have called.
// It returns the URLs of the rivals to report, and the cluster that the server has left, if any.
func (m *Memory) Weigh(claims []Claim, now time.Time) (rivals []string, left quorum.ID) {
	m.callers = slices.DeleteFunc(m.callers, func(c caller) bool { return now.Sub(c.at) > callerLifetime })
	for _, c := range m.callers {
		claims = append(claims, c.Claim)
	}
	outcome := Decide(m.Own, claims, now)
	m.Record = outcome.Record
	if next := outcome.Join; next != nil {
		if next.ClusterID != m.Peers.ClusterID {
			left, m.Stretch = m.Peers.ClusterID, Stretch{}
		}
		m.Peers = *next
	}
	return outcome.Rivals, left
}

// Save calls write if the server's files are out of date, also because an earlier write has failed.
func (m *Memory) Save(write func(model.Roster, Record) error) error {
	record := m.Record
	if record.ServedUntil.Sub(m.saved.Record.ServedUntil).Abs() < servedPrecision {
		record.ServedUntil = m.saved.Record.ServedUntil
	}
	if m.Peers.Equal(m.saved.Peers) && reflect.DeepEqual(record, m.saved.Record) {
		return nil
	}
	if err := write(m.Peers, m.Record); err != nil {
		return err
	}
	m.saved = m.Own
	return nil
}
