package raftlog

import "time"

// holdTime is how long after sending its database etcd still compacts no log, with a second to spare.
const holdTime = 31 * time.Second

// A Hold follows the spells in which etcd keeps every entry in memory, for a member that it sends its database.
// The zero value is none.
type Hold struct {
	// Sent is the count of databases that it last saw.
	Sent  uint64
	since uint64
	until time.Time
}

// Overfull reports whether so much has been logged in such a spell that large writes must slow down.
// sending counts the databases that are on their way, sent those that have arrived, and written the log's bytes.
func (h *Hold) Overfull(sending, sent, written uint64, now time.Time) bool {
	if !now.Before(h.until) {
		h.since = written
	}
	if sending > 0 || sent != h.Sent {
		h.Sent, h.until = sent, now.Add(holdTime)
	}
	return written-h.since > SnapshotBytes
}
