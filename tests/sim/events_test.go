package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// An event is a fault or an operator's command, and the time that then passes.
type event struct {
	Kind string
	// Host picks the host, and N is whatever else the kind needs.
	Host, N int
	Pause   time.Duration
}

type schedule struct {
	Servers int
	// Timing seeds all that the events leave open, such as latencies.
	Timing uint64
	Events []event
}

func (e event) String() string {
	return fmt.Sprintf("%s (host %d, n %d), then %s", e.Kind, e.Host, e.N, e.Pause)
}

func newSchedule(seed uint64) schedule {
	random, kinds := rand.New(rand.NewPCG(seed, 1)), slices.Sorted(maps.Keys(events))
	pauses := []time.Duration{0, 20 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second, 5 * time.Second, 40 * time.Second}
	// Each schedule has only some kinds, so that rare sequences of those few come up, and disasters do not drown out the rest.
	random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	kinds = append(kinds[:2+random.IntN(len(kinds)/2)], "restart", "mend, start all")
	s := schedule{Servers: 3 + random.IntN(3), Timing: random.Uint64()}
	for range 1 + random.IntN(60) {
		s.Events = append(s.Events, event{kinds[random.IntN(len(kinds))], random.IntN(s.Servers), random.IntN(32), pauses[random.IntN(len(pauses))]})
	}
	return s
}

// events holds what each kind does to a host.
var events = map[string]func(h *host, n int){
	"stop":              func(h *host, _ int) { h.stop() },
	"restart":           func(h *host, _ int) { h.start() },
	"stop all":          func(h *host, _ int) { h.stopAll() },
	"start all":         func(h *host, _ int) { h.startAll() },
	"mend":              func(h *host, _ int) { h.mend() },
	"mend, start all":   func(h *host, _ int) { h.mend(); h.startAll() },
	"crash in a write":  func(h *host, n int) { h.crashIn = 1 + n%12 },
	"restart and crash": func(h *host, n int) { h.crashIn = 1 + n%16; h.start() },
	"lose replies":      func(h *host, _ int) { h.lossy = true },
	"fail its joins":    func(h *host, _ int) { h.neverReady = true; h.start() },
	"restart itself":    whileUp(func(s *server, _ int) { s.survive(s.restartItself) }),
	"partition": func(h *host, n int) {
		for i, other := range h.hosts {
			other.side = n >> i & 1
		}
	},
	"flip --disable-etcd": onceBackedUp(func(h *host, _ int) { h.disableEtcd = !h.disableEtcd; h.start() }),
	"wipe":                onceBackedUp(func(h *host, n int) { h.wipe(); h.joinThrough(n); h.start() }),
	"replace the host":    onceBackedUp(func(h *host, n int) { h = h.replaceHost(slices.Index(h.hosts, h)); h.joinThrough(n); h.start() }),
	"lose the member":     func(h *host, _ int) { h.stop(); h.disk.folder = folder{}; h.start() },
	"corrupt": onceBackedUp(func(h *host, _ int) {
		if h.stop(); h.disk.folder.data != nil {
			h.disk.folder.data.corrupt = true
		}
		h.start()
	}),

	"annotate": editNode(func(_ *host, _ *etcd, n *quorum.Node) { n.Remove = "true" }),
	"cancel":   editNode(func(_ *host, _ *etcd, n *quorum.Node) { n.Remove = "false" }),
	"delete the Node": editNode(func(h *host, c *etcd, n *quorum.Node) {
		if h.server != nil && h.server.registered && h.server.ownNode.ExistedIn(c.id) && !n.Deleting {
			h.nodeDeleted, h.in = true, c
		}
		n.Deleting = true
	}),
	"resize": withQuorum(func(s *server, c *etcd, n int) {
		s.commit(c, func(next *contents) { next.spec = quorum.Declaration{Size: n % 6} })
	}),
	"member remove": withQuorum(func(s *server, c *etcd, n int) { s.removeMember(c, c.members[n%len(c.members)]) }),
	// The server has not heard of the removal yet. By chance alone, the two hardly ever come so close.
	"member remove, restart itself": withQuorum(func(s *server, c *etcd, _ int) {
		if m, ok := c.members.OfNode(s.node); ok {
			if s.removeMember(c, m); s.server == s {
				s.survive(s.restartItself)
			}
		}
	}),
	"retire": withQuorum(func(s *server, c *etcd, n int) {
		s.order(c, quorum.Request{Want: quorum.WantRetire, Node: s.hosts[n%len(s.hosts)].node})
	}),
	"upgrade":            withQuorum((*server).setVersion),
	"upgrade, hand over": withQuorum((*server).handOverAtOrder),
	"upgrade, take back": withQuorum((*server).takeBack),
	"rotate":             withQuorum((*server).beginRotation),
	"miss a rotation":    (*host).missRotation,
	"hand over":          withQuorum(func(s *server, c *etcd, _ int) { c.leadership = leadership{leader: s} }),
	"back up":            withQuorum(func(s *server, c *etcd, _ int) { s.backUp(c) }),

	"reset":             func(h *host, n int) { _ = h.reset(n%2 == 0); h.start() },
	"stop all, reset":   func(h *host, n int) { h.loseQuorum(n); _ = h.reset(n%2 == 0); h.start() },
	"restore":           onceBackedUp(func(h *host, n int) { h.restoreAndStart(n, false) }),
	"stop all, restore": onceBackedUp(func(h *host, n int) { h.stopAll(); h.restoreAndStart(n, false) }),
	"wipe, restore":     onceBackedUp(func(h *host, n int) { h.wipe(); h.joinURL = ""; h.restoreAndStart(n, false) }),
	"restore again and again": onceBackedUp(func(h *host, n int) {
		h.stopAll()
		for range 5 {
			h.restoreAndStart(n, false)
			h.run(time.Second)
		}
	}),
	"restore on a new host": onceBackedUp(func(h *host, n int) {
		h.stopAll()
		h.replaceHost(slices.Index(h.hosts, h)).restoreAndStart(n, false)
	}),
	"copy":   onceBackedUp(func(h *host, n int) { h.restoreAndStart(n, true) }),
	"export": whileUp(func(s *server, n int) { s.export(s.hosts[n%len(s.hosts)]) }),
	"import": func(h *host, _ int) { h.importBundle(slices.Index(h.hosts, h)) },
	"abort":  whileUp(func(s *server, _ int) { s.abort() }),
}

func whileUp(do func(*server, int)) func(*host, int) {
	return func(h *host, n int) {
		if h.server != nil && h.server.booted {
			do(h.server, n)
		}
	}
}

func withQuorum(do func(*server, *etcd, int)) func(*host, int) {
	return whileUp(func(s *server, n int) {
		if c := s.quorum(); c != nil {
			do(s, c, n)
		}
	})
}

// onceBackedUp keeps a fault from striking before there is anything to recover.
func onceBackedUp(do func(*host, int)) func(*host, int) {
	return func(h *host, n int) {
		if len(h.backups) > 0 {
			do(h, n)
		}
	}
}

// editNode changes, through one host, the Node of any.
func editNode(change func(*host, *etcd, *quorum.Node)) func(*host, int) {
	return withQuorum(func(s *server, c *etcd, n int) {
		h := s.hosts[n%len(s.hosts)]
		if _, i := c.node(h.node); i >= 0 {
			s.commit(c, func(next *contents) { change(h, c, &next.nodes[i]) })
		}
	})
}

func (w *world) stopAll() {
	for _, h := range w.hosts {
		h.stop()
	}
}

func (w *world) startAll() {
	for _, h := range w.hosts {
		if h.server == nil {
			h.start()
		}
	}
}

func (w *world) mend() {
	for _, h := range w.hosts {
		h.side, h.crashIn, h.lossy, h.neverReady = 0, 0, false, false
	}
}

// replaceHost puts an empty host with a new name and address in the place of one that is gone for good.
func (w *world) replaceHost(place int) *host {
	w.hosts[place].stop()
	w.hosts[place] = w.newHost()
	return w.hosts[place]
}

func (h *host) joinThrough(n int) {
	others := slices.DeleteFunc(slices.Clone(h.hosts), func(other *host) bool { return other == h })
	h.joinURL = others[n%len(others)].url
}

// loseQuorum stops all servers. At times this one stops first, and what it then misses is left in a backup or on a server that runs on.
func (h *host) loseQuorum(n int) {
	h.stop()
	survivor := h.serving()
	if survivor == nil || n%3 == 0 {
		h.stopAll()
		return
	}
	c := survivor.quorum()
	if h.commit(c, func(*contents) {}); n%3 == 1 {
		survivor.backUp(c)
		survivor = nil
	}
	for _, other := range h.hosts {
		if other.server != survivor {
			other.stop()
		}
	}
}

func (h *host) restoreAndStart(n int, copying bool) {
	// After a refusal, an empty data dir without --server would found a cluster, as it is meant to.
	if err := h.restore(n%len(h.backups), copying); err != nil && h.joinURL == "" {
		h.joinThrough(n)
	}
	h.start()
}

// order is a request of `quorate member`.
func (s *server) order(c *etcd, r quorum.Request) {
	s.survive(func() { _ = s.submit(c, r) }) // the outcome shows in the cluster
}

func (s *server) removeMember(c *etcd, m quorum.Member) {
	s.order(c, quorum.Request{Want: quorum.WantRemove, ID: m.ID, Cause: quorum.CauseOperator})
}
