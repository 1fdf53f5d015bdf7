package selfcheck

import (
	"fmt"
	"time"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/process"
)

const (
	// loopExits is how many exits in a row make a crash loop. One or two are normal after an outage of etcd.
	loopExits = 3
	// recoveryTime is how long a program must run, and pass its probe, to end a crash loop.
	recoveryTime = 15 * time.Second
	// startTime is how long a program has to pass its probe for the first time.
	startTime = time.Minute
	// silenceTime is how long one that has passed may fail it. It outlasts an election in etcd.
	silenceTime = 15 * time.Second
)

// program is what is known of one child.
type program struct {
	running bool
	started time.Time
	// exits counts all of them, and streak those since the last long run.
	exits, streak int
	lastExit      string
	// probed is set if it has a probe. passed is when it last passed, and failing is set if it has failed since.
	probed, failing bool
	passed          time.Time
}

func (p program) after(e process.Event, now time.Time) program {
	switch e.Kind {
	case process.Started:
		p.running, p.started, p.passed, p.failing = true, now, time.Time{}, p.probed
	case process.Exited:
		if p.running && now.Sub(p.started) >= process.StableRun {
			p.streak = 0
		}
		p.running, p.exits, p.streak, p.lastExit = false, p.exits+1, p.streak+1, e.Outcome
	}
	return p
}

func (p program) afterProbe(passed bool, now time.Time) program {
	if p.failing = !passed; passed {
		p.passed = now
	}
	return p
}

// problem returns an empty reason if there is none.
func (p program) problem(name string, now time.Time) (reason api.ProblemReason, message string) {
	age := now.Sub(p.started)
	// Once it has passed a probe after recoveryTime, a failed one no longer points back to its exits.
	recovered := p.running && (age >= process.StableRun || p.passed.Sub(p.started) >= recoveryTime || (!p.probed && age >= recoveryTime))
	switch {
	case p.streak >= loopExits && !recovered:
		return api.ProblemCrashLoop, fmt.Sprintf("%s does not stay up: the last time, it %s", name, p.lastExit)
	case !p.running || !p.failing:
		return "", ""
	case p.passed.IsZero() && age >= startTime:
		return api.ProblemNotResponding, name + " has started, but has not passed its health check"
	case !p.passed.IsZero() && now.Sub(p.passed) >= silenceTime:
		return api.ProblemNotResponding, name + " runs, but no longer passes its health check"
	}
	return "", ""
}
