package failover

import "time"

const (
	// beatInterval is how long the leader waits before it answers a beat.
	beatInterval = 50 * time.Millisecond
	// firstTick and tick are the steps in which silence is counted. Counting steps, and not
	// reading a clock, keeps a pause of this server's own from being taken for the leader's.
	firstTick, tick = 2 * beatInterval, 25 * time.Millisecond
	// lateFactor is how many times later than the latest recent answer one may come.
	lateFactor = 4
	// lateDecay, applied at each beat, halves the memory of a late answer in about 35 seconds.
	lateDecay = 0.999
)

// A detector decides whether this server has lost its leader.
type detector struct {
	// electionTimeout is raft's. An operator who raises it gets more patience here too.
	electionTimeout time.Duration
	// late is how late answers have recently been: the round trip, plus any delay from load.
	late time.Duration

	// heard is set once this leader has answered. One that never has may only be out of reach on that port.
	heard   bool
	refused bool
	silence time.Duration
	commit  uint64
}

// forNewLeader keeps only what is known of the network and the load.
func (d detector) forNewLeader(electionTimeout time.Duration) detector {
	return detector{electionTimeout: electionTimeout, late: d.late}
}

func (d detector) afterAnswer(took time.Duration) detector {
	if d.heard { // the first includes connecting
		d.late = max(min(took-beatInterval, d.electionTimeout/2), time.Duration(float64(d.late)*lateDecay))
	}
	d.heard, d.refused, d.silence = true, false, 0
	return d
}

// afterRefusal notes that the leader's host is up, and its server is not.
func (d detector) afterRefusal() detector {
	d.refused = true
	return d
}

// afterTick counts a step without an answer. commit is the local member's commit index:
// while that rises, raft hears from the leader, whatever has become of its server API.
func (d detector) afterTick(step time.Duration, commit uint64) detector {
	if d.silence > 0 && commit != d.commit {
		d.silence, d.refused = 0, false
	}
	d.silence, d.commit = d.silence+step, commit
	return d
}

func (d detector) limit() time.Duration {
	return max(d.electionTimeout/4, beatInterval+lateFactor*d.late)
}

func (d detector) lost() bool { return d.heard && (d.refused || d.silence >= d.limit()) }
