package hostprobe

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
)

// State is what the probes of one host say.
type State int

// The states.
const (
	// Unheard is a host that has never answered. It may only be behind a firewall.
	Unheard State = iota
	Answering
	// Silent is a host that has answered, and no longer does.
	Silent
)

const (
	// Interval is the usual time between two probes of a host that answers.
	Interval = 250 * time.Millisecond
	// step is the time between two probes of a host that is late.
	step = 50 * time.Millisecond
	// minLost probes in a row must go unanswered, and more on a link that is slow.
	minLost = 10
	// lateFactor is how many times later than the latest recent answer one may come.
	lateFactor = 4
	// lateDecay, applied at each answer, halves the memory of a late one in about a minute.
	lateDecay = 0.997
	// probeTimeout is when the kernel would send its second packet. A new probe does that sooner.
	probeTimeout = time.Second
)

// Watch probes an address until ctx ends, and calls tell with each new state. interval returns the time between
// two probes while all is well. A host on a quick link is Silent half a second after the first probe that it misses.
func Watch(ctx context.Context, address netip.AddrPort, interval func() time.Duration, tell func(State)) {
	watch(ctx, func(ctx context.Context) error { return Probe(ctx, address) }, interval, tell)
}

func watch(ctx context.Context, probe func(context.Context) error, interval func() time.Duration, tell func(State)) {
	var late time.Duration
	for state := Unheard; ctx.Err() == nil; {
		patience := minLost + int(lateFactor*late/step)
		if state != Answering {
			patience = 1
		}
		began, next := time.Now(), state
		switch answered := await(ctx, probe, patience, max(step, late), state != Answering); {
		case ctx.Err() != nil:
			return
		case answered:
			next, late = Answering, max(min(time.Since(began), probeTimeout), time.Duration(float64(late)*lateDecay))
		case state == Answering:
			next = Silent
		}
		if next != state {
			state = next
			tell(state)
		}
		watched.Pause(ctx, interval()*9/10+rand.N(interval()/5), nil) // apart from the other hosts' probes
	}
}

// await sends up to count probes, and reports whether one was answered. It counts probes and reads no clock, so
// that a pause of this process is not taken for the other host's silence. With linger, it waits for each to end.
func await(ctx context.Context, probe func(context.Context) error, count int, first time.Duration, linger bool) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan error, count)
	send := func() {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		results <- probe(ctx)
	}
	if linger {
		send()
		return <-results == nil
	}
	timer := time.NewTimer(first)
	defer timer.Stop()
	go send()
	for sent := 1; ; {
		select {
		case <-ctx.Done():
			return false
		case err := <-results:
			if err == nil || isOwnFailure(err) {
				return true
			}
		case <-timer.C:
			if sent++; sent > count {
				return false
			}
			go send()
			timer.Reset(step)
		}
	}
}

// isOwnFailure reports whether a probe never left this host for lack of files, ports or memory.
func isOwnFailure(err error) bool {
	call, ok := errors.AsType[*os.SyscallError](err)
	_, isNet := errors.AsType[*net.OpError](err)
	return isNet && ok && (call.Syscall == "socket" || errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.ENOBUFS))
}
