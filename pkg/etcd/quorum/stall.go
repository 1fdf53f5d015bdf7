package quorum

import "time"

// etcd takes one learner at a time, so one that is stuck blocks every join.
const (
	// silenceLimit is for a learner whose server has stopped reporting.
	silenceLimit = 10 * time.Second
	// stallLimit is for one that reports no progress. It leaves time to open a large database.
	stallLimit = 45 * time.Second
)

// stallWatch follows the learner's progress on the leader's own clock.
type stallWatch struct {
	id           ID
	progress     Progress
	heard, moved time.Time
	// marked is when mark last ran.
	marked time.Time
}

func (w *stallWatch) follow(id ID, now time.Time) {
	if w.id != id {
		w.id, w.progress, w.heard, w.moved = id, Progress{}, now, now
	}
}

// hear takes a learner's report. Keeping up is no progress: a learner that has
// applied the settled index and still does not vote is stuck in some other way.
func (w *stallWatch) hear(id ID, progress Progress, settled uint64, now time.Time) {
	if id != w.id { // one that has been evicted must not reset its successor's clock
		return
	}
	w.heard = now
	// A learner that is started again reports zero, and then what it had applied before.
	applies, receives := progress.Applied > w.progress.Applied, progress.Bytes != 0 && progress.Bytes != w.progress.Bytes
	if (applies || receives) && progress.Applied < settled {
		w.progress, w.moved = Progress{Applied: max(progress.Applied, w.progress.Applied), Bytes: progress.Bytes}, now
	}
}

// mark sets Stalled on a learner that has run out of time. A comparison of the contents, which can take minutes, does not count.
func (w *stallWatch) mark(members Members, comparing bool, now time.Time) {
	if comparing {
		w.moved = w.moved.Add(min(now.Sub(w.marked), now.Sub(w.moved)))
	}
	w.marked = now
	for i, m := range members {
		if m.Learner {
			w.follow(m.ID, now)
			members[i].Stalled = now.Sub(w.heard) > silenceLimit || now.Sub(w.moved) > stallLimit || (m.Unreachable && now.Sub(w.moved) > silenceLimit)
		}
	}
}
