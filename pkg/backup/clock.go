package backup

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	// ClockInterval is how often a Clock should be told the revision.
	ClockInterval = 100 * time.Millisecond
	// blindAfter is the longest pause in that telling after which times are still good to the second or so.
	blindAfter = 2 * time.Second
	// clockSamples covers the minutes for which etcd keeps history, several times over.
	clockSamples = 1 << 14
)

// A Clock remembers when a member reached its recent revisions. etcd's events
// carry no time, and a new leader, or a store that is back, records them long after.
type Clock struct {
	mu      sync.Mutex
	samples []sample
	told    time.Time
	// paused is set from a pause until the next revision, which may be the first of a backlog.
	paused bool
}

type sample struct {
	revision int64
	at       time.Time
	late     bool
}

// Tell notes the revision of a member that is up to date.
func (c *Clock) Tell(revision int64, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = c.paused || now.Sub(c.told) > blindAfter
	if n := len(c.samples); n == 0 || revision > c.samples[n-1].revision {
		if n == clockSamples {
			c.samples = slices.Delete(c.samples, 0, n/2)
			c.samples[0].late = true // it now stands for all before it
		}
		c.samples, c.paused = append(c.samples, sample{revision, now, c.paused}), false
	}
	c.told = now
}

// stamp returns a time by which a revision had been reached, and whether that may be long after.
func (c *Clock) stamp(revision int64, now time.Time) (at time.Time, late bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i, _ := slices.BinarySearchFunc(c.samples, revision, func(s sample, revision int64) int { return cmp.Compare(s.revision, revision) })
	if i == len(c.samples) {
		return now, c.paused || now.Sub(c.told) > blindAfter
	}
	return c.samples[i].at, c.samples[i].late
}
