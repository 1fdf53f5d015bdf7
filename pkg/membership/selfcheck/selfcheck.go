// Package selfcheck says what is wrong with a server itself: its children,
// its certificates, etcd's disk and its network link.
//
// It only reports. Nothing is restarted or removed because of what it finds.
// Callers get its last findings at once, so a hung disk or child cannot hold them up.
package selfcheck

import (
	"context"
	"maps"
	"sync"
	"time"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/kube/node"
	"quorate.dev/quorate/pkg/pki/expiry"
)

const (
	interval     = 3 * time.Second
	probeTimeout = 5 * time.Second
)

// A Probe reports whether a child does its work.
type Probe func(context.Context) bool

// Values configures a Checker.
type Values struct {
	Node string
	Dir  datadir.Dir
	// Probes are by the child's name. Of other children, only the exits are watched.
	Probes map[string]Probe
	// Member returns the latest figures of the server's member.
	Member func() Member
}

// Checker watches one server.
type Checker struct {
	v     Values
	mu    sync.Mutex
	found findings
}

// New returns a Checker that has found nothing yet.
func New(v Values) *Checker {
	return &Checker{v: v, found: findings{programs: map[string]program{}, path: v.Dir.Etcd()}}
}

// Notify takes the events of the server's children.
func (c *Checker) Notify(e process.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.Kind == process.Stopped {
		delete(c.found.programs, e.Name)
		return
	}
	p := c.found.programs[e.Name]
	p.probed = c.v.Probes[e.Name] != nil
	c.found.programs[e.Name] = p.after(e, time.Now())
}

// Run checks until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	var probing sync.WaitGroup
	defer probing.Wait()
	for name := range c.v.Probes {
		probing.Go(func() { repeat(ctx, func() { c.probe(ctx, name) }) })
	}
	repeat(ctx, c.readFiles)
}

func repeat(ctx context.Context, check func()) {
	run.Loop{Every: interval}.Run(ctx, func(context.Context) error {
		check()
		return nil
	})
}

func (c *Checker) probe(ctx context.Context, name string) {
	before := c.findings().programs[name]
	if !before.running {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	passed := c.v.Probes[name](ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.found.programs[name]; p.started.Equal(before.started) { // the answer says nothing of a later run
		c.found.programs[name] = p.afterProbe(passed, time.Now())
	}
}

func (c *Checker) readFiles() {
	certificates := expiry.OfServer(c.v.Dir, time.Now())
	if _, ok := c.findings().programs[node.Kubelet]; ok { // until it starts, its certificates may be missing
		certificates = append(certificates, expiry.OfNode(c.v.Dir, time.Now())...)
	}
	disk, held := reserve.Measure(c.v.Dir, c.v.Dir.Etcd()), reserve.Held(c.v.Dir)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.found.certificates, c.found.disk, c.found.held = certificates, disk, held
}

func (c *Checker) findings() findings {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.found
	f.programs = maps.Clone(f.programs)
	return f
}

// Problems returns what is wrong with the server.
func (c *Checker) Problems() []api.ServerProblem {
	f, now := c.findings(), time.Now()
	return append(c.v.Member().problems(c.v.Node, f.path, now), f.problems(c.v.Node, now)...)
}
