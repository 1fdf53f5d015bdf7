package hostprobe

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
)

// State is what the probes of one address say. Hosts exchange its numbers.
type State int

// The states.
const (
	// Unheard has never answered. It may only be behind a firewall.
	Unheard State = iota
	Answering
	// Silent has answered and no longer does, or refuses connections.
	Silent
)

const (
	// minLost probes in a row must go unanswered, and more after answers have come late.
	minLost = 10
	// lateFactor is how many times later than the latest recent answer one may come.
	lateFactor = 4
	// lateDecay, applied at each answer, halves the memory of a late one in about a minute.
	lateDecay = 0.997
	// timeoutSteps bounds one probe.
	timeoutSteps = 20
)

// ownFailures keep a probe from leaving this host, and so say nothing of the other.
var ownFailures = []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EADDRNOTAVAIL}

// A Watcher probes one address again and again.
type Watcher struct {
	// Probe returns nil for an answer. After ECONNREFUSED the address is Silent at once.
	Probe func(context.Context) error
	// Interval returns the time between two probes while all is well, and Step is that while an answer is late.
	Interval func() time.Duration
	Step     time.Duration
}

// Run calls tell with each new state, until ctx ends.
func (w Watcher) Run(ctx context.Context, tell func(State)) {
	var late time.Duration
	for state := Unheard; ; {
		var next State
		began := time.Now()
		if state == Answering {
			next = w.insist(ctx, late)
		} else {
			next = after(state, w.probe(ctx))
		}
		if ctx.Err() != nil {
			return
		}
		if next == Answering {
			late = max(min(time.Since(began), timeoutSteps*w.Step), time.Duration(float64(late)*lateDecay))
		}
		if next != state {
			state = next
			tell(state)
		}
		interval := w.Interval()
		watched.Pause(ctx, interval*9/10+rand.N(interval/5), nil) // apart from the probes of other addresses
	}
}

func (w Watcher) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeoutSteps*w.Step)
	defer cancel()
	return w.Probe(ctx)
}

// after returns the state that follows from one probe alone.
func after(state State, err error) State {
	switch {
	case err == nil:
		return Answering
	case errors.Is(err, syscall.ECONNREFUSED):
		return Silent
	}
	return state
}

// insist sends probes until one is answered, or too many are not. It counts them and reads no clock,
// so that a pause of this process is not taken for the other host's silence.
func (w Watcher) insist(ctx context.Context, late time.Duration) State {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	left := minLost + int(lateFactor*late/w.Step)
	results := make(chan error, left)
	send := func() {
		left--
		go func() { results <- w.probe(ctx) }()
	}
	timer := time.NewTimer(max(w.Step, late*5/4))
	defer timer.Stop()
	excuses := minLost
	for send(); ; {
		select {
		case <-ctx.Done():
			return Answering
		case err := <-results:
			if slices.ContainsFunc(ownFailures, func(own error) bool { return errors.Is(err, own) }) {
				return Answering
			} else if state := after(Unheard, err); state != Unheard {
				return state
			}
		case due := <-timer.C:
			switch {
			case excuses > 0 && time.Since(due) > w.Step/2: // this process is short of CPU, and more probes of every host would make that worse
				excuses--
			case left == 0:
				return Silent
			default:
				send()
			}
			timer.Reset(w.Step)
		}
	}
}
