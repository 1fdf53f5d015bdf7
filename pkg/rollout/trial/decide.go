package trial

import "time"

// Limits are those of a trial.
type Limits struct {
	// Steady is how long a new release has to stay ready, before it is kept.
	Steady time.Duration
	// Deadline is how long after its start it may still be unready, before it is dropped.
	Deadline time.Duration
}

// The limits for each kind of host.
var (
	ForServer = Limits{Steady: 3 * time.Second, Deadline: 10 * time.Minute}
	ForAgent  = Limits{Steady: 10 * time.Second, Deadline: 5 * time.Minute}
)

// A Verdict says what becomes of a release on trial.
type Verdict int

// The verdicts.
const (
	Undecided Verdict = iota
	Keep
	Drop
)

// A Judge follows one trial. It does no I/O and reads no clock.
type Judge struct {
	limits Limits
	// unready is when the host was last known not to be ready.
	began, unready time.Time
}

// Begin returns the judge of a trial that begins now.
func (l Limits) Begin(now time.Time) Judge { return Judge{l, now, now} }

// Upset notes that something went wrong at a time, which may be before the last look.
func (j *Judge) Upset(at time.Time) {
	if at.After(j.unready) {
		j.unready = at
	}
}

// Look takes one look at the host, and says whether to keep or drop its release.
func (j *Judge) Look(ready bool, now time.Time) Verdict {
	if !ready {
		j.Upset(now)
	}
	switch {
	case j.unready.Sub(j.began) > j.limits.Deadline:
		return Drop
	case now.Sub(j.unready) >= j.limits.Steady:
		return Keep
	}
	return Undecided
}
