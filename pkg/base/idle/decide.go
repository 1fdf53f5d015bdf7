package idle

import (
	"math"
	"time"
)

const (
	// memory is how long it takes for past work to count only a third as much.
	memory = 10 * time.Second
	// A process is at rest while it allocates less than restRate bytes a second, and uses less than restCPU of a core.
	restRate, restCPU = 2 << 20, 0.1

	// collectEvery is the time between two collections that the heap is given room for.
	collectEvery = 20 * time.Second
	// leastPercent and mostPercent bound that room, as GOGC would. Past largeRoom it is no more than largePercent.
	leastPercent, mostPercent, largePercent = 10, 200, 25
	largeRoom                               = 128 << 20
	// hurriedPercent is the bound for a heap that is mostly large values, which cost next to nothing to scan.
	hurriedPercent = 25
	// startPercent is the bound for the first startTime. What is made then stays for good, and with it the gaps that garbage leaves.
	startPercent, startTime = 50, 10 * time.Second
)

// A load is what a process uses each second: bytes that it allocates, and seconds of CPU.
type load struct{ bytes, cpu float64 }

// after returns the mean once the process has had another load for a while.
func (l load) after(next load, lasted time.Duration) load {
	weight := 1 - math.Exp(-lasted.Seconds()/memory.Seconds())
	return load{l.bytes + weight*(next.bytes-l.bytes), l.cpu + weight*(next.cpu-l.cpu)}
}

// or returns the greater of two loads. So new work counts at once, and its end only by and by.
func (l load) or(other load) load { return load{max(l.bytes, other.bytes), max(l.cpu, other.cpu)} }

func (l load) atRest() bool { return l.bytes < restRate && l.cpu < restCPU }

// gcPercent says by how much a heap with so many live bytes may grow before the next collection.
func (l load) gcPercent(live uint64, age time.Duration, hurried bool) int {
	percentOf := func(bytes float64) float64 { return 100 * bytes / float64(max(live, 1)) }
	most := min(mostPercent, max(largePercent, percentOf(largeRoom)))
	if hurried {
		most = hurriedPercent
	} else if age < startTime {
		most = min(most, startPercent)
	}
	return int(max(leastPercent, min(most, percentOf(l.bytes*collectEvery.Seconds()))))
}

// worthReleasing reports whether a heap holds so much more than it may grow to that a collection should give it back now.
func worthReleasing(held, live uint64, gcPercent int) bool {
	const unavoidable = 4 << 20
	return held > live+live*uint64(gcPercent)/100+unavoidable
}
