// Package impair finds out whether a member's disk or network link is too slow to rely on.
//
// A verdict comes only after a fault has lasted, and stays for a while after it has gone, so that
// leadership and clients do not move back and forth. It never causes a change of membership.
// Only between two voters with a witness does a stalled disk decide who goes on.
package impair

import (
	"slices"
	"time"
)

const (
	// slowSync is the time from which a flush counts as slow. A sound disk needs under 10 ms.
	slowSync = 200 * time.Millisecond
	// A disk is slow once slowCount flushes in a row, and all of them for slowTime, have been slow.
	slowCount, slowTime = 3, 3 * time.Second
	// stallTime is half of raft's election timeout.
	stallTime = 500 * time.Millisecond
	// hungTime is how long one flush must take for the disk to count as hung.
	hungTime = 5 * time.Second
	// holdDown is how long a verdict outlasts its cause.
	holdDown = 30 * time.Second
)

// SlowOnAverage reports whether some of etcd's own flushes, which took so long in all, give cause to time the disk.
func SlowOnAverage(count uint64, took time.Duration) bool {
	return count > 0 && took/time.Duration(count) >= slowSync/2
}

// Disk is what is known of a disk from the flushes that were timed.
type Disk struct {
	// pending is when the flush under way began, or zero.
	pending time.Time
	// streak counts the slow flushes in a row since streakBegan, and latest holds the last few of them.
	streak      int
	streakBegan time.Time
	latest      [slowCount]time.Duration
	// typical is the figure of the verdict that holds until slowUntil.
	typical   time.Duration
	slowUntil time.Time
}

func (d Disk) beginSync(now time.Time) Disk {
	d.pending = now
	return d
}

func (d Disk) endSync(now time.Time) Disk {
	began, took := d.pending, now.Sub(d.pending)
	d.pending = time.Time{}
	if took < slowSync {
		d.streak = 0
		return d
	}
	if d.streak == 0 {
		d.streakBegan = began
	}
	d.latest[d.streak%slowCount] = took
	if d.streak++; d.streak >= slowCount && now.Sub(d.streakBegan) >= slowTime {
		// The figure ends up in EtcdCluster, so it follows only large changes.
		median := slices.Sorted(slices.Values(d.latest[:]))[slowCount/2]
		if old := d.Slow(now); median > 2*old || median < old/2 {
			d.typical = median.Round(10 * time.Millisecond)
		}
		d.slowUntil = now.Add(holdDown)
	}
	return d
}

// Slow returns how long a flush takes if the disk is slow, and otherwise zero.
func (d Disk) Slow(now time.Time) time.Duration {
	if now.Before(d.slowUntil) {
		return d.typical
	}
	return 0
}

// HungSince returns when the flush began that a hung disk has not finished. It is zero for any other disk.
func (d Disk) HungSince(now time.Time) time.Time {
	if d.pending.IsZero() || now.Sub(d.pending) < hungTime {
		return time.Time{}
	}
	return d.pending
}

// Stalled reports whether the flush under way has taken so long that raft may lose its leader over it.
func (d Disk) Stalled(now time.Time) bool {
	return !d.pending.IsZero() && now.Sub(d.pending) >= stallTime
}

// Impaired reports whether the disk is slow or hung.
func (d Disk) Impaired(now time.Time) bool { return d.Slow(now) > 0 || !d.HungSince(now).IsZero() }
