package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// play runs a schedule, and returns its steps and the first promise that was broken.
func play(s schedule, trace func(string)) (steps int, err error) {
	w := newWorld(s.Servers)
	w.trace = trace
	defer func() {
		steps = w.steps
		switch cause := recover().(type) {
		case nil:
		case broken:
			err = cause
		default:
			panic(cause)
		}
	}()
	// Half of the schedules strike while the cluster is still being founded.
	w.random = rand.New(rand.NewPCG(s.Timing, 0))
	w.run(time.Duration(s.Timing%2) * 5 * time.Second)
	for _, e := range s.Events {
		h := w.hosts[e.Host%len(w.hosts)]
		w.logf("EVENT %s on %s, n=%d", e.Kind, h.node, e.N)
		events[e.Kind](h, e.N)
		w.run(e.Pause)
	}
	w.heal()
	return steps, nil
}

func traceOf(s schedule) string {
	var trace strings.Builder
	_, _ = play(s, func(line string) { trace.WriteString(line + "\n") }) // the trace ends where a promise breaks
	return trace.String()
}

func setting(t *testing.T, name string, fallback uint64) uint64 {
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fmt.Sprint(fallback)), 10, 64)
	require.NoError(t, err, name)
	return n
}

// shrink drops events from a schedule that fails, for as long as it still does.
func shrink(s schedule) schedule {
	for size := len(s.Events); size > 0; {
		before := len(s.Events)
		for i := 0; i+size <= len(s.Events); {
			shorter := s
			shorter.Events = slices.Delete(slices.Clone(s.Events), i, i+size)
			if _, err := play(shorter, nil); err != nil {
				s = shorter
			} else {
				i += size
			}
		}
		if len(s.Events) == before {
			size /= 2
		}
	}
	return s
}

// TestPromises plays the schedules of SEED, SEED+1 and so on, until it has taken STEPS steps.
// The default takes about half a minute.
func TestPromises(t *testing.T) {
	first, limit := setting(t, "SEED", 1), int(setting(t, "STEPS", 6_000_000))
	began, seed, steps := time.Now(), first, 0
	for ; steps < limit; seed++ {
		taken, err := play(newSchedule(seed), nil)
		if steps += taken; err != nil {
			short := shrink(newSchedule(seed))
			_, err = play(short, nil)
			t.Fatalf("%v\nafter %d steps; repeat it with: make sim SEED=%d STEPS=1\nshrunk to %d servers and %q:\n%s",
				err, steps, seed, short.Servers, short.Events, traceOf(short))
		}
	}
	t.Logf("%d steps in %d schedules from SEED=%d, at %.0f steps a minute", steps, seed-first, first, float64(steps)/time.Since(began).Minutes())
}

func TestAScheduleRepeatsExactly(t *testing.T) {
	for seed := range uint64(10) {
		require.Equal(t, traceOf(newSchedule(seed)), traceOf(newSchedule(seed)))
	}
}
