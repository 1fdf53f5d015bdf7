package trial

import "time"

const (
	checkInterval = 100 * time.Millisecond
	// readyTime is how long a new release has to stay ready before the rollout goes on.
	readyTime = 3 * time.Second
	// timeLimit is when one that is still not ready counts as having crashed.
	timeLimit = 10 * time.Minute
)

type verdict int

const (
	undecided verdict = iota
	keep
	drop
)

// progress is when a trial began, and when the server was last seen not to be ready.
type progress struct{ began, unready time.Time }

func start(now time.Time) progress { return progress{now, now} }

// judge takes one look at the server, and says whether to keep or drop its release.
func (p *progress) judge(ready bool, now time.Time) verdict {
	if !ready {
		p.unready = now
	}
	switch {
	case p.unready.Sub(p.began) > timeLimit:
		return drop
	case now.Sub(p.unready) >= readyTime:
		return keep
	}
	return undecided
}
