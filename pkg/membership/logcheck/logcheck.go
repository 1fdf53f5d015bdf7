// Package logcheck finds a member whose disk was put back to an older copy, before it can vote.
//
// Such a member has forgotten entries that it acknowledged and votes that it cast, which raft
// does not survive. So each server keeps a record of how far the members' logs have been on
// disk, and the servers compare those records before any of them starts its member.
package logcheck

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
)

const (
	// askTimeout is the longest that a start waits for servers that neither answer nor refuse.
	askTimeout   = time.Second
	saveInterval = 30 * time.Second
)

type exchange struct {
	// Member is the asker's.
	Member  string  `json:"member,omitempty"`
	Reached reached `json:"reached"`
	// Acknowledged, in the leader's reply, is how far that member has acknowledged committed entries.
	// It is exact, but may be ahead of what a running member can show, so it is not passed on.
	Acknowledged uint64 `json:"acknowledged,omitempty"`
}

var route = serverapi.Route[exchange, exchange]{Path: "/v1/member/logs", Access: model.Servers}

// Values configures a Guard.
type Values struct {
	// Local is this server's member while one runs, and Seen what it has last learned of the cluster.
	Local *watched.Value[*etcd.Member]
	Seen  *watched.Value[cluster.Observed]
	API   *serverapi.Client
	// ServerURLs returns every server API that this server knows of.
	ServerURLs func() []string
	Folder     etcd.Folder
	// GiveUp takes the server's running member out of service, for a cause.
	GiveUp func(m *etcd.Member, cause string)
}

// Guard is one server's part in finding a member that was rolled back.
type Guard struct {
	v       Values
	mu      sync.Mutex
	reached reached
	// checked is the member whose log ended at checkedEnd before it started.
	checked    string
	checkedEnd uint64
	// started is the run of that member which followed. checkedEnd says nothing of a later one.
	started *etcd.Member
}

// New returns a Guard with the record that the server last saved.
func New(v Values) *Guard { return &Guard{v: v, reached: load(v.Folder.Dir)} }

func (g *Guard) merge(news reached) reached {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reached = g.reached.with(news)
	return g.reached
}

func lacking(end, reached uint64) string {
	return fmt.Sprintf("its log ends at entry %d, but has had entry %d, as when a disk is put back to an older copy", end, reached)
}

// Check fails with etcd.ErrCorrupt if the log of the member that is about to start has gone further than end.
func (g *Guard) Check(ctx context.Context, end uint64) error {
	name, err := g.v.Folder.Name()
	if err != nil {
		return err
	}
	acknowledged := g.ask(ctx, g.v.ServerURLs(), name)
	g.mu.Lock()
	g.checked, g.checkedEnd, g.started = name, end, nil
	least := max(g.reached[name], acknowledged)
	g.mu.Unlock()
	if least <= end {
		return nil
	}
	// The mark outlives the servers that know.
	if err := g.v.Folder.MarkCorrupt(lacking(end, least)); err != nil {
		return err
	}
	return fmt.Errorf("%w: %s", etcd.ErrCorrupt, lacking(end, least))
}

// Compare exchanges records with servers that Check could not reach, and stops a running member that they show to lack entries.
func (g *Guard) Compare(ctx context.Context, urls []string) {
	g.ask(ctx, urls, "")
	g.checkRunning(g.v.Local.Get())
}

// ask exchanges records with servers, and returns what a leader among them says that a member has acknowledged.
func (g *Guard) ask(ctx context.Context, urls []string, member string) (acknowledged uint64) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	for _, reply := range route.CallAll(ctx, g.v.API, urls, exchange{Member: member, Reached: g.merge(nil)}) {
		g.merge(reply.Reached)
		acknowledged = max(acknowledged, reply.Acknowledged)
	}
	return acknowledged
}

// Serve adds the route that a starting server calls.
func (g *Guard) Serve(mux *serverapi.Mux) {
	route.Serve(mux, func(_ context.Context, theirs exchange) (exchange, error) {
		reply, local := exchange{Reached: g.merge(theirs.Reached)}, g.v.Local.Get()
		// This member may have started while no other server ran. It must stop before the caller's gives it a quorum.
		if g.checkRunning(local) && local.Leads() {
			asker, _ := local.Listed().ByName(theirs.Member)
			reply.Acknowledged = local.Acknowledged(asker.ID)
		}
		return reply, nil
	})
}

// checkRunning reports false for a member that it has stopped. One that has caught up with a leader since is whole again.
func (g *Guard) checkRunning(m *etcd.Member) bool {
	if m == nil {
		return false
	}
	g.mu.Lock()
	if g.checked == m.Name && g.started == nil {
		g.started = m
	}
	least, end, checked := g.reached[m.Name], g.checkedEnd, g.started == m
	g.mu.Unlock()
	if !checked || least <= max(end, m.Committed()) || watched.Closed(m.Stopped()) {
		return true
	}
	m.Isolate()
	go g.v.GiveUp(m, lacking(end, least))
	return false
}

// Run keeps the record current, and saves it now and then, until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	var trouble logging.Once
	var saved reached
	var savedAt time.Time
	for live := true; live; {
		seen, changed := g.v.Seen.Watch()
		g.note(seen)
		g.checkRunning(g.v.Local.Get())
		if live = watched.Pause(ctx, saveInterval, changed); live && time.Since(savedAt) < saveInterval {
			continue
		}
		if now := g.merge(nil); !maps.Equal(now, saved) {
			if err := save(g.v.Folder.Dir, now); err != nil {
				trouble.Warnf("Cannot record how far the members' logs go: %v", err)
			}
			saved, savedAt = now, time.Now()
		}
	}
}

func (g *Guard) note(seen cluster.Observed) {
	news := reached{}
	for _, m := range seen.Members {
		if answer := seen.Probes[m.ID]; answer != nil && answer.Durable > 0 {
			news[m.Name] = answer.Durable
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reached = g.reached.with(news); seen.Serving { // only then is the list known to be the present one
		g.reached = g.reached.only(func(name string) bool {
			_, listed := seen.Members.ByName(name)
			return listed
		})
	}
}
