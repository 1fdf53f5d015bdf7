// Package raftlog turns limits in bytes on a raft log into the limits in entries that etcd takes.
//
// etcd holds its last 5,000 entries in memory, and reads up to 10,000 at a start, whatever their size.
// This package does no I/O and reads no clock.
package raftlog

import "slices"

const (
	// SnapshotBytes is how much is logged between two raft snapshots. A start reads that much.
	SnapshotBytes = 16 << 20
	// CatchUpBytes is how much stays in memory after a raft snapshot, for followers that are behind.
	CatchUpBytes = 32 << 20
	// resolution is the least distance between two samples, which bounds their number.
	resolution = 256 << 10
)

// Limits are etcd's snapshot-count and snapshot-catchup-entries.
type Limits struct{ Snapshot, CatchUp uint64 }

// A Window knows the size of a log's latest entries. The zero value knows none.
type Window struct {
	// Unread is an entry before which an earlier run has logged an unknown amount, or zero.
	Unread  uint64
	samples []sample
}

type sample struct{ index, written uint64 }

// Note records that so many bytes had been written when an entry was committed.
func (w *Window) Note(index, written uint64) {
	if n := len(w.samples); n == 0 || written >= w.samples[n-1].written+resolution {
		w.samples = append(w.samples, sample{index, written})
	}
}

// Limits lowers the configured limits as far as the size of the entries up to applied demands.
// applied may never fall. Once CatchUp has been lowered it never exceeds applied, from which etcd subtracts it.
func (w *Window) Limits(configured Limits, applied uint64) Limits {
	limits := configured
	if i, ok := w.before(applied, SnapshotBytes); ok {
		limits.Snapshot = min(limits.Snapshot, applied-w.samples[i].index)
	}
	if w.Unread > 0 && w.Unread < applied {
		limits.Snapshot = min(limits.Snapshot, applied-w.Unread)
	}
	if i, ok := w.before(applied, CatchUpBytes); ok {
		w.samples = slices.Delete(w.samples, 0, i)
		limits.CatchUp = min(limits.CatchUp, applied-w.samples[0].index)
	}
	return limits
}

// before finds the latest sample that lies at least size bytes before an entry.
func (w *Window) before(index, size uint64) (i int, ok bool) {
	var end uint64
	for i, s := range slices.Backward(w.samples) {
		if s.index <= index {
			end = max(end, s.written)
		}
		if s.index < index && s.written+size <= end {
			return i, true
		}
	}
	return 0, false
}
