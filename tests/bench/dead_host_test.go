//go:build bench

package bench

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// A fault is what happens to the victim.
type fault string

const (
	hostKilled  fault = "killed"
	hostFrozen  fault = "frozen"
	hostCutOff  fault = "cut-off"
	hostStopped fault = "stopped"
)

func (s *site) inflict(t *testing.T, f fault) {
	switch {
	case f == hostKilled:
		s.PowerOff(t, s.victim)
	case f == hostFrozen:
		s.Freeze(t, s.victim)
	case f == hostCutOff:
		s.CutOff(t, s.victim)
	case s.stock != nil:
		s.stock.terminate(s.victim)
	default:
		s.victim.Stop(t)
	}
}

// The figures of a trial, besides one for each target.
const figureScheduled, figureElsewhere = "scheduled", "elsewhere"

// deadHostAims are the rows for one fault, each with the most that it should be of the baseline's.
var deadHostAims = []struct {
	figure, what string
	factor       float64
}{
	{figureScheduled, "a new Deployment's Pod is scheduled", 0.1},
	{targetAPI, "the `kubernetes` Service has no errors", 0.1},
	{targetService, "a Service has no errors", 0.05},
	{targetBalancer, "a LoadBalancer has no errors", 0.05},
	{targetDNS, "DNS has no errors", 0.05},
	{figureElsewhere, "a stateless Pod runs elsewhere", 0.1},
}

// A tally holds the trials of one side under one fault.
type tally struct {
	mu      sync.Mutex
	figures map[string]*samples
	// later counts the probes that failed after their outage had ended.
	later, probes int
}

func (y *tally) add(t *testing.T, figure string, d time.Duration) {
	t.Logf("%s: %s", figure, d.Round(time.Millisecond))
	y.mu.Lock()
	defer y.mu.Unlock()
	y.figures[figure] = cmp.Or(y.figures[figure], &samples{})
	y.figures[figure].addTime(d)
}

// trial calls idle if it comes to wait only for Kubernetes's five-minute timer.
func (y *tally) trial(t *testing.T, kind side, f fault, idle func()) {
	s := startSite(t, kind)
	p := startProbers(t, s)
	p.awaitQuiet(t)
	time.Sleep(rand.N(10 * time.Second)) // the period of most of Kubernetes's timers
	leader, err := s.via.Leader(t.Context())
	require.NoError(t, err)
	require.Equal(t, s.victim.Name, leader.Name)
	require.NoError(t, runsControllers(t, s.via, s.victim)(t.Context()))

	var scheduled time.Duration
	var scheduling errgroup.Group
	began, done := time.Now(), make(chan struct{})
	scheduling.Go(func() (err error) {
		scheduled, err = s.longestScheduling(t.Context(), done)
		return err
	})
	s.inflict(t, f)
	close(done)
	var elsewhere time.Duration
	var replaced bool
	if f != hostStopped {
		elsewhere, replaced = s.untilReplaced(began, time.Minute)
	}
	require.NoError(t, scheduling.Wait())
	if y.add(t, figureScheduled, scheduled); f == hostStopped {
		return
	}
	y.addOutages(t, p, began)
	if !replaced {
		p.stop(t)
		idle()
		elsewhere, replaced = s.untilReplaced(began, 10*time.Minute)
	}
	require.True(t, replaced, "the Deployment web has ready Pods on %v", s.hostsOf("app=web"))
	y.add(t, figureElsewhere, elsewhere)
}

func (y *tally) addOutages(t *testing.T, p *probers, began time.Time) {
	p.awaitQuiet(t)
	all, err := p.since(t.Context(), began)
	require.NoError(t, err)
	for _, target := range targets {
		require.WithinDuration(t, began, all[target][0].began, probeTimeout, "the first probes of %s are missing", target)
		length, later := errorsEnd(began, all[target])
		y.add(t, target, length)
		y.later, y.probes = y.later+len(later), y.probes+len(all[target])
		for _, p := range later[:min(len(later), 5)] {
			t.Logf("%s failed again after %s: %s", target, p.began.Sub(began).Round(time.Millisecond), p.failure)
		}
	}
}

// untilReplaced returns how long after began the Deployment web had all its Pods ready on other hosts, if that is within limit.
func (s *site) untilReplaced(began time.Time, limit time.Duration) (time.Duration, bool) {
	for ; time.Since(began) < limit; time.Sleep(probeInterval) {
		hosts := slices.DeleteFunc(s.hostsOf("app=web"), func(name string) bool { return name == s.victim.Name })
		if len(hosts) == webPods {
			return time.Since(began), true
		}
	}
	return 0, false
}

// chosen returns the comma-separated values of a variable.
func chosen[T ~string](t *testing.T, variable string, known, usual []T) (values []T) {
	for value := range strings.FieldsFuncSeq(os.Getenv(variable), func(r rune) bool { return r == ',' }) {
		require.Contains(t, known, T(value), variable)
		values = append(values, T(value))
	}
	if values == nil {
		return usual
	}
	return values
}

// runTrials begins each trial when the one before has ended or is idle. A side has the machine to itself.
func runTrials(t *testing.T, kind side, faults []fault) map[fault]*tally {
	tallies := map[fault]*tally{}
	var running sync.WaitGroup
	defer running.Wait()
	for _, f := range faults {
		y := &tally{figures: map[string]*samples{}}
		tallies[f] = y
		for i := range countOr(3) {
			next, idle := context.WithCancel(t.Context())
			running.Go(func() {
				defer idle()
				t.Run(fmt.Sprintf("%s,%s,%d", f, kind, i+1), func(t *testing.T) { y.trial(t, kind, f, idle) })
			})
			<-next.Done()
		}
	}
	return tallies
}

// TestDeadHost gives each trial a new cluster. TRIALS, FAULTS and SIDES shorten it.
func TestDeadHost(t *testing.T) {
	all := []fault{hostKilled, hostFrozen, hostCutOff, hostStopped}
	faults := chosen(t, "FAULTS", all, all)
	sides := chosen(t, "SIDES", []side{sideQuorate, sideStock, sideRelease}, []side{sideQuorate, sideStock})
	tallies := map[side]map[fault]*tally{}
	for _, kind := range sides {
		tallies[kind] = runTrials(t, kind, faults)
	}
	baselines := slices.DeleteFunc(slices.Clone(sides), func(kind side) bool { return kind == sideQuorate })
	for _, f := range faults {
		for _, kind := range baselines {
			reportDeadHost(t, fmt.Sprintf("A server %s, beside %s", f, kind), f, tallies[sideQuorate][f], tallies[kind][f])
		}
		if len(baselines) == 0 {
			reportDeadHost(t, fmt.Sprint("A server ", f), f, tallies[sideQuorate][f], nil)
		}
	}
}

// reportDeadHost leaves a column empty for a side that has not run.
func reportDeadHost(t *testing.T, title string, f fault, own, base *tally) {
	own, base = cmp.Or(own, &tally{}), cmp.Or(base, &tally{})
	for _, aim := range deadHostAims {
		what, factor := title+": until "+aim.what, aim.factor
		if f == hostStopped {
			factor = 0.05
		}
		switch ours, theirs := own.figures[aim.figure], base.figures[aim.figure]; {
		case ours != nil && theirs != nil:
			compare(t, what, ours, theirs, factor)
		case ours != nil:
			report(t, row{what: what, quorate: ours.String()})
		case theirs != nil:
			report(t, row{what: what, baseline: theirs.String()})
		}
	}
	if ours := own.figures[figureElsewhere]; ours != nil {
		report(t, row{"The same, at worst", fmt.Sprintf("%.0f ms", ours.worst()), "", "under 30 s", ours.worst() < 30_000})
	}
	if own.probes+base.probes > 0 {
		report(t, row{what: title + ": requests that failed after those times", quorate: own.failedLater(), baseline: base.failedLater()})
	}
}

func (y *tally) failedLater() string {
	if y.probes == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d", y.later, y.probes)
}
