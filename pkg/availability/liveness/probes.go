package liveness

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/watched"
)

// perHost spaces the probes of a large cluster, so that an observer sends at most 1,000 a second.
const perHost = time.Millisecond

// Addresses holds where to probe each Node's kernel.
type Addresses map[string]netip.AddrPort

// A Finding is one observer's state of a Node, and when that began.
type Finding struct {
	State hostprobe.State
	Since time.Time
}

// A set runs one goroutine for each Node, and starts it afresh when the Node's target changes.
type set[T comparable] struct {
	running map[string]task[T]
	all     sync.WaitGroup
}

type task[T comparable] struct {
	target T
	end    context.CancelFunc
}

// keep returns the Nodes whose goroutine it has ended.
func (s *set[T]) keep(ctx context.Context, targets map[string]T, run func(ctx context.Context, node string, target T)) (ended []string) {
	if s.running == nil {
		s.running = map[string]task[T]{}
	}
	for node, t := range s.running {
		if target, wanted := targets[node]; !wanted || target != t.target {
			t.end()
			delete(s.running, node)
			ended = append(ended, node)
		}
	}
	for node, target := range targets {
		if _, runs := s.running[node]; !runs {
			ctx, end := context.WithCancel(ctx)
			s.running[node] = task[T]{target, end}
			s.all.Go(func() { run(ctx, node, target) })
		}
	}
	return ended
}

// probes watches a changing set of Nodes.
type probes[T comparable] struct {
	watch func(ctx context.Context, target T, interval func() time.Duration, tell func(hostprobe.State))
	// changed fires after each new finding.
	changed watched.Trigger

	set      set[T]
	count    atomic.Int64
	mu       sync.Mutex
	findings map[string]Finding
}

func newProbes[T comparable](changed watched.Trigger, watch func(context.Context, T, func() time.Duration, func(hostprobe.State))) *probes[T] {
	return &probes[T]{watch: watch, changed: changed, findings: map[string]Finding{}}
}

// keep watches these Nodes and no others, until ctx ends.
func (p *probes[T]) keep(ctx context.Context, targets map[string]T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count.Store(int64(len(targets)))
	for _, node := range p.set.keep(ctx, targets, p.run) {
		delete(p.findings, node)
		p.changed.Fire()
	}
}

func (p *probes[T]) run(ctx context.Context, node string, target T) {
	interval := func() time.Duration { return max(hostprobe.Interval, time.Duration(p.count.Load())*perHost) }
	p.watch(ctx, target, interval, func(state hostprobe.State) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if ctx.Err() == nil {
			p.findings[node] = Finding{state, time.Now()}
			p.changed.Fire()
		}
	})
}

func (p *probes[T]) found() map[string]Finding {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.findings)
}

func (p *probes[T]) states() States {
	states := States{}
	for node, finding := range p.found() {
		states[node] = finding.State
	}
	return states
}
