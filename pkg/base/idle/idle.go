// Package idle makes a process cheap while it has little to do, and lets it be quick again as soon as it has more.
//
// Go's defaults suit a busy process: its heap may always double, and every timer wakes a second thread.
// GOGC and GOMAXPROCS in the environment turn the matching part of this package off.
package idle

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/watched"
)

const (
	lookInterval = time.Second
	// releaseInterval is the least time between two collections that only serve to give memory back.
	releaseInterval = 20 * time.Second
	// timerSlack is how late the timers of a process at rest may fire.
	timerSlack = 40 * time.Millisecond
)

// A Saving is how much a process gives up while it is at rest. Each includes those before it.
type Saving int

const (
	// Memory keeps the heap close to what is live.
	Memory Saving = iota + 1
	// Threads runs Go code on one thread. It is not for a process that reads a mapped file, whose disk could stop all of it.
	Threads
	// Timers lets timers fire late and so together. It is not for a process that starts others, which would inherit that.
	Timers
)

var hurried atomic.Bool

// Hurry says whether the heap is mostly large values, and so cheap to collect often.
func Hurry(hurry bool) { hurried.Store(hurry) }

// Save watches the process's load from now until it exits.
func Save(saving Saving) {
	g := governor{saving: saving, began: time.Now(), collected: watched.NewTrigger(), mean: load{bytes: largeRoom, cpu: 1}} // a start is hard work
	g.afterEachCollection()
	go g.run()
}

type governor struct {
	saving          Saving
	collected       watched.Trigger
	mean            load
	resting         bool
	percent         int
	began, released time.Time
}

// afterEachCollection shows a sudden load long before the next look would, as the heap at rest has little room.
func (g *governor) afterEachCollection() {
	runtime.AddCleanup(new(*int), func(struct{}) {
		g.collected.Fire()
		g.afterEachCollection()
	}, struct{}{})
}

func (g *governor) run() {
	last, lastLoad := read(), g.mean
	for {
		g.adjust(g.mean.or(lastLoad), last)
		select {
		case <-g.collected:
		case <-time.After(watched.Beat(lookInterval)):
		}
		now := read()
		// A moment's work says little about the load, unless it is a second's worth.
		lasted := now.time.Sub(last.time)
		allocated, worked := float64(now.allocated-last.allocated), (now.cpu - last.cpu).Seconds()
		per := max(lasted, time.Millisecond).Seconds()
		g.mean = g.mean.after(load{allocated / per, worked / per}, lasted)
		if allocated < restRate {
			per = max(per, lookInterval.Seconds())
		}
		last, lastLoad = now, load{allocated / per, worked / per}
	}
}

func (g *governor) adjust(l load, now reading) {
	if resting := l.atRest(); resting != g.resting {
		g.resting = resting
		g.setThreads()
		g.setTimers()
	}
	if os.Getenv("GOGC") != "" {
		return
	}
	if percent := l.gcPercent(now.live, now.time.Sub(g.began), hurried.Load()); percent != g.percent {
		g.percent = percent
		debug.SetGCPercent(percent)
	}
	if g.resting && time.Since(g.released) >= releaseInterval && worthReleasing(now.held, now.live, g.percent) {
		g.released = time.Now()
		debug.FreeOSMemory()
	}
}

func (g *governor) setThreads() {
	switch {
	case g.saving < Threads || os.Getenv("GOMAXPROCS") != "":
	case g.resting:
		runtime.GOMAXPROCS(1)
	default:
		runtime.SetDefaultGOMAXPROCS()
	}
}

func (g *governor) setTimers() {
	if g.saving < Timers {
		return
	}
	slack := 50 * time.Microsecond // the kernel's
	if g.resting {
		slack = timerSlack
	}
	// This needs CAP_SYS_NICE, and without it rest only costs more. A call on each thread would wait for one whose disk hangs.
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		_ = os.WriteFile("/proc/"+thread.Name()+"/timerslack_ns", strconv.AppendInt(nil, slack.Nanoseconds(), 10), 0)
	}
}

// A reading is what the process has used so far.
type reading struct {
	time time.Time
	cpu  time.Duration
	// held counts the heap's objects, dead ones too, and its free pages that the kernel has not got back.
	allocated, live, held uint64
}

func read() reading {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // fails only for a bad argument
	return reading{
		time: time.Now(), cpu: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()),
		allocated: samples[0].Value.Uint64(), live: samples[1].Value.Uint64(), held: samples[2].Value.Uint64() + samples[3].Value.Uint64(),
	}
}
