package sim

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/availability/workloads"
	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/watched"
)

// siteTick never falls on one of the controller's own, so that a schedule repeats.
const siteTick = 251 * time.Millisecond

// A site is hosts with Pods on a network that fails. It runs the real verdicts and the real controller, on a clock of its own.
type site struct {
	mu       sync.Mutex
	random   *rand.Rand
	machines []*machine
	servers  int
	// cut holds the pairs that cannot reach each other.
	cut    map[[2]*machine]bool
	leader *machine
	resign context.CancelFunc
	news   watched.Value[struct{}]
	broken []string
}

type machine struct {
	objects
	name   string
	server bool
	// off has no power, stopped runs no quorate, and deaf drops probes but can still call the servers.
	off, stopped, deaf bool

	findings map[string]liveness.Finding
	heard    map[string]opinionAt
	verdict  liveness.Verdict
	// missed counts the ticks for which each host has not answered.
	missed map[string]int
	// lostByTwo is when two hosts last failed to reach it.
	lostByTwo time.Time
}

type opinionAt struct {
	liveness.Opinion
	at time.Time
}

func newSite(seed uint64) *site {
	s := &site{random: rand.New(rand.NewPCG(seed, 0)), cut: map[[2]*machine]bool{}, resign: func() {}}
	s.servers = []int{1, 3, 3, 5}[s.random.IntN(4)]
	for i := range s.servers + 1 + s.random.IntN(3) {
		m := &machine{name: fmt.Sprint("host", i), server: i < s.servers}
		m.objects = newObjects(m.name)
		m.forget()
		s.machines = append(s.machines, m)
	}
	return s
}

func (m *machine) forget() {
	m.findings, m.heard, m.missed, m.verdict = map[string]liveness.Finding{}, map[string]opinionAt{}, map[string]int{}, liveness.Verdict{}
}

func (m *machine) runs() bool { return !m.off && !m.stopped }

func (s *site) linked(a, b *machine) bool {
	return !a.off && !b.off && !s.cut[[2]*machine{a, b}] && !s.cut[[2]*machine{b, a}]
}

func (s *site) answers(observer, m *machine) bool { return s.linked(observer, m) && !m.deaf }

func (s *site) count(is func(*machine) bool) int {
	return len(slices.DeleteFunc(slices.Clone(s.machines), func(m *machine) bool { return !is(m) }))
}

func (s *site) hasQuorum(m *machine) bool {
	return m.server && m.runs() && 2*s.count(func(o *machine) bool { return o.server && o.runs() && s.linked(m, o) }) > s.servers
}

func (s *site) run(ctx context.Context, d time.Duration) {
	for range d / siteTick {
		s.mu.Lock()
		s.elect(ctx)
		for _, m := range s.machines {
			s.observe(m)
			if m.runs() && s.leader != nil && s.linked(m, s.leader) {
				m.runKubelet()
			}
		}
		s.mu.Unlock()
		time.Sleep(siteTick)
	}
}

// observe has a host probe the others, and a server hear their opinions and judge.
func (s *site) observe(m *machine) {
	if s.count(func(o *machine) bool { return o != m && !o.off && !s.answers(o, m) }) >= 2 {
		m.lostByTwo = time.Now()
	}
	if !m.runs() {
		m.forget()
		return
	}
	before := m.opinion(s)
	for _, o := range s.machines {
		state := m.findings[o.name].State
		if m.missed[o.name]++; o != m && s.answers(m, o) {
			m.missed[o.name], state = 0, hostprobe.Answering
		} else if state == hostprobe.Answering && m.missed[o.name] > 2+s.random.IntN(3) {
			state = hostprobe.Silent
		}
		if state != m.findings[o.name].State {
			m.findings[o.name] = liveness.Finding{State: state, Since: time.Now()}
		}
	}
	if m.server {
		s.judge(m, before)
	}
}

func (s *site) judge(m *machine, before liveness.Opinion) {
	var agents []string
	for _, o := range s.machines[s.servers:] {
		agents = append(agents, o.name)
	}
	own, was := m.opinion(s), m.verdict
	agents = liveness.AgentsToObserve(s.servers, agents, own.Hosts)
	var others []liveness.Heard
	for _, o := range s.machines {
		if o != m && o.runs() && s.linked(m, o) && (o.server || slices.Contains(agents, o.name)) {
			m.heard[o.name] = opinionAt{o.opinion(s), time.Now()}
		}
		if last, ok := m.heard[o.name]; ok {
			others = append(others, liveness.Heard{Opinion: last.Opinion, Age: time.Since(last.at)})
		}
	}
	if m.verdict = liveness.Judge(own, others); m == s.leader && (!slices.Equal(was.Silent, m.verdict.Silent) || !maps.Equal(before.Hosts, own.Hosts)) {
		s.news.Set(struct{}{})
	}
}

func (m *machine) opinion(s *site) liveness.Opinion {
	o := liveness.Opinion{Observer: m.name, Hosts: liveness.States{}, Servers: liveness.States{}}
	for i, other := range s.machines {
		if o.Hosts[other.name] = m.findings[other.name].State; m.server && i < s.servers && other.stopped {
			o.Servers[other.name] = hostprobe.Silent
		}
	}
	return o
}

func (s *site) elect(ctx context.Context) {
	if s.leader != nil && s.hasQuorum(s.leader) {
		return
	}
	s.resign()
	fit := slices.DeleteFunc(slices.Clone(s.machines), func(m *machine) bool { return !s.hasQuorum(m) })
	if s.leader = nil; len(fit) == 0 {
		return
	}
	m := fit[s.random.IntN(len(fit))]
	ctx, s.resign = context.WithCancel(ctx)
	s.leader = m
	go (&workloads.Controller{Values: workloads.Values{
		Node: m.name, Kube: s.api(ctx), Nodes: locked(s, s.nodes), Event: func(_, _, _ string) {}, Changed: s.news.Changed,
		Verdict:  locked(s, func() liveness.Verdict { return m.verdict }),
		Findings: locked(s, func() map[string]liveness.Finding { return maps.Clone(m.findings) }),
	}}).Run(ctx)
}

func locked[T any](s *site, get func() T) func() T {
	return func() T {
		s.mu.Lock()
		defer s.mu.Unlock()
		return get()
	}
}

func (s *site) promise(holds bool, format string, args ...any) {
	if !holds {
		s.broken = append(s.broken, fmt.Sprintf(format, args...))
	}
}

// beforeMarking allows for an opinion that has yet to expire.
func (s *site) beforeMarking(m *machine) {
	s.promise(time.Since(m.lostByTwo) < 17*time.Second, "traffic leaves %s, which no two hosts have lost", m.name)
}

func (s *site) beforeDeleting(m *machine) {
	s.beforeMarking(m)
	s.promise(time.Since(m.renewed) >= workloads.ReplaceAfter, "a Pod of %s is replaced while its kubelet renews its Lease", m.name)
	for _, o := range s.machines {
		found := s.leader.findings[o.name]
		s.promise(o == m || found.State != hostprobe.Silent || found.Since.Sub(s.leader.findings[m.name].Since).Abs() > 30*time.Second,
			"a Pod of %s is replaced although several hosts fell silent at once", m.name)
	}
}

func (s *site) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *site) strike() {
	m, other := s.machines[s.random.IntN(len(s.machines))], s.machines[s.random.IntN(len(s.machines))]
	switch s.random.IntN(7) {
	case 0:
		m.off = !m.off
	case 1:
		m.stopped = !m.stopped
	case 2:
		m.deaf = !m.deaf
	case 3:
		s.cut[[2]*machine{m, other}] = m != other
	case 4: // the network splits in two
		edge := s.random.IntN(len(s.machines))
		for _, a := range s.machines[:edge] {
			for _, b := range s.machines[edge:] {
				s.cut[[2]*machine{a, b}] = true
			}
		}
	case 5:
		s.leader = nil
	case 6:
		s.mend()
	}
}

func (s *site) mend() {
	clear(s.cut)
	for _, m := range s.machines {
		m.off, m.stopped, m.deaf = false, false, false
	}
}

// play strikes at random, lets all heal, and then cuts the power of one host.
func (s *site) play(ctx context.Context) {
	s.run(ctx, 5*time.Second)
	for range 12 {
		s.change(s.strike)
		s.run(ctx, []time.Duration{time.Second, 3 * time.Second, 14 * time.Second, 17 * time.Second, 40 * time.Second}[s.random.IntN(5)])
	}
	s.change(s.mend)
	s.run(ctx, 30*time.Second)
	dead := s.machines[len(s.machines)-1]
	s.change(func() {
		for _, m := range s.machines {
			s.promise(workloads.StageOf(m.node) == workloads.Untouched && m.serves(), "%s is not used again after all has healed", m.name)
		}
		if s.servers > 1 {
			dead = s.machines[s.random.IntN(len(s.machines))]
		}
		dead.off = true
	})
	if len(s.machines) < 3 {
		return
	}
	s.run(ctx, 2*time.Second)
	s.change(func() { s.promise(!dead.serves(), "dead %s keeps its traffic", dead.name) })
	s.run(ctx, 18*time.Second)
	s.change(func() { s.promise(dead.pod.DeletionTimestamp != nil, "dead %s keeps its Pod", dead.name) })
}

// TestPromisesAboutDeadHosts plays 100 schedules from SEED on.
func TestPromisesAboutDeadHosts(t *testing.T) {
	defer logrus.SetOutput(logrus.StandardLogger().Out)
	logrus.SetOutput(io.Discard)
	for seed, end := setting(t, "SEED", 1), setting(t, "SEED", 1)+100; seed < end; seed++ {
		var broken []string
		synctest.Test(t, func(t *testing.T) {
			s := newSite(seed)
			s.play(t.Context())
			s.change(func() { broken = s.broken })
		})
		if len(broken) > 0 {
			t.Fatalf("%s\nrepeat it with: make sim SEED=%d STEPS=1", broken[0], seed)
		}
	}
}
