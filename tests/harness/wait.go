package harness

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"
)

const (
	// Deadline bounds every wait. It is generous because tests share few cores.
	Deadline = 90 * time.Second
	// SettleTime outlasts the five seconds for which etcd declines changes after a
	// voter connects. A removal that is going to happen has happened by then.
	SettleTime = 7 * time.Second

	checkTimeout = 10 * time.Second
	pollInterval = 100 * time.Millisecond
)

// A Check returns nil if something is so, and otherwise what it saw instead.
type Check func(ctx context.Context) error

// errHopeless marks a state that waiting will not change.
var errHopeless = errors.New("gave up")

func (c Check) once() error {
	// Not the test's context, which has ended by the time cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	return c(ctx)
}

// Within waits until check passes, or returns what it last saw.
func Within(limit time.Duration, check Check) error {
	for end := time.Now().Add(limit); ; {
		began := time.Now()
		err := check.once()
		if err == nil || errors.Is(err, errHopeless) || time.Now().After(end) {
			return err
		}
		pause(began, pollInterval)
	}
}

// pause lasts longer after a check that took long. One that starts a program
// would otherwise take the CPU from the servers that it is waiting for.
func pause(checkBegan time.Time, least time.Duration) {
	time.Sleep(min(max(least, 2*time.Since(checkBegan)), 5*pollInterval))
}

// Eventually waits until check passes, or fails with what it last saw.
func Eventually(t testing.TB, what string, check Check) {
	t.Helper()
	start := time.Now()
	if err := Within(Deadline, check); err != nil {
		t.Fatalf("waited %s until %s; last saw: %v", time.Since(start).Round(time.Second), what, err)
	}
}

// Consistently fails unless check passes every time for the whole period.
func Consistently(t testing.TB, what string, period time.Duration, check Check) {
	t.Helper()
	for start := time.Now(); time.Since(start) < period; {
		began := time.Now()
		if err := check.once(); err != nil {
			t.Fatalf("expected for %s that %s; after %s saw: %v", period, what, time.Since(start).Round(time.Millisecond), err)
		}
		pause(began, 2*pollInterval)
	}
}

// Expect returns nil if ok, and otherwise an error that describes what was seen.
func Expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Step runs one subtest of a chain, and ends the chain if it fails: later steps
// start from the cluster as this one leaves it.
func Step(t *testing.T, name string, step func(t *testing.T)) {
	t.Helper()
	if !t.Run(name, step) {
		t.FailNow()
	}
}

// Repeat calls do in the background, with a pause after each call, until the
// test ends. It is for load whose single results do not matter.
func Repeat(t testing.TB, pause time.Duration, do Check) {
	var done sync.WaitGroup
	done.Go(func() {
		for {
			_ = do.once()
			select {
			case <-t.Context().Done():
				return
			case <-time.After(pause):
			}
		}
	})
	t.Cleanup(done.Wait)
}
