package moved

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
)

const (
	// idleInterval is how soon a member that has lost its leader begins to look for the others.
	idleInterval = time.Second
	// namesAfter is how long it looks before it asks the resolver for their node names too.
	namesAfter = 2 * time.Second
	// recheckAfter is how long a refusal stands before the backups are read again.
	recheckAfter = 30 * time.Second
)

// Values configures a Finder.
type Values struct {
	Self    model.Server
	PeerURL string
	Cluster *cluster.Cluster
	// Check fails if the members of the servers at some URLs, which are a majority, may be copies from an earlier time.
	Check func(ctx context.Context, urls []string) error
	// Fail stops a server that is a copy of one that runs.
	Fail func(error)
}

// A Finder is one server's part.
type Finder struct {
	Values
	search  *search
	refusal watched.Value[error]
	// held is set while the only voter has a new address, and has not passed Check. It needs no link to serve.
	held atomic.Bool
	// checked are the servers that Check was last called for, at a time and with a result.
	checked   []string
	checkedAt time.Time
	verdict   error
}

// New returns a Finder that has yet to Run.
func New(v Values) *Finder {
	f := &Finder{Values: v}
	f.search = newSearch(v.Cluster, f.sighting)
	voters := v.Cluster.Known().Members.Voters()
	f.held.Store(len(voters) == 1 && voters[0].Node() == v.Self.Node && voters[0].PeerURL != v.PeerURL)
	return f
}

// Holds reports whether the member must turn clients away.
func (f *Finder) Holds() bool { return f.held.Load() }

// Serve adds the route that the other servers call.
func (f *Finder) Serve(mux *serverapi.Mux) { whereabouts.Serve(mux, f.search.answer) }

// Problems says why this server does not go on with the others, if that is so.
func (f *Finder) Problems() []api.ServerProblem {
	err := f.refusal.Get()
	if err == nil {
		return nil
	}
	return []api.ServerProblem{{Node: f.Self.Node, Reason: api.ProblemMoveRefused, Subject: f.PeerURL, Message: "etcd does not go on at new addresses, because " + err.Error()}}
}

func (f *Finder) sighting() Sighting {
	s := Sighting{PeerURL: f.PeerURL, URL: f.Self.URL}
	if m := f.Cluster.Local.Get(); m != nil && m.ClusterID() == f.Cluster.Known().ClusterID {
		s.Member, s.Led = m.ID(), m.Leader() != 0 && !f.Holds()
	}
	return s
}

// Run follows each of the server's members in turn, until ctx ends.
func (f *Finder) Run(ctx context.Context) {
	defer f.search.calls.Wait()
	run.While(ctx, f.Cluster.Local.Watch, f.follow)
}

func (f *Finder) follow(ctx context.Context, m *etcd.Member) {
	links := m.Links()
	defer links.Close()
	defer f.refusal.Set(nil)
	var trouble logging.Once
	var linked plan
	for pause, since := time.Duration(0), time.Now(); watched.Pause(ctx, pause, f.search.news); {
		known := f.Cluster.Known()
		v := view{self: f.sighting(), listed: m.Listed(), others: f.search.sightings()}
		for _, listed := range v.listed {
			i := slices.IndexFunc(known.Servers, func(s model.Server) bool { return s.Node == listed.Node() })
			if i < 0 || v.self.Led || f.search.asked(known.Servers[i].URL) {
				v.asked = append(v.asked, listed.ID)
			}
		}
		p := v.plan()
		if p.isCopy {
			m.Isolate()
			f.Fail(p.refusal)
			return
		}
		if f.Holds() || (p.unproven && len(p.links) > 0 && len(linked.links) == 0) {
			links.Keep(nil, p.unlinked(v).mute)
			if err := f.check(ctx, m, p.found); err != nil {
				p = p.unlinked(v)
				p.refusal = err
			}
		}
		if v.self.Led { // the copy is the one to say so
			p.refusal = nil
		}
		if f.refusal.Set(p.refusal); p.refusal != nil && ctx.Err() == nil {
			trouble.Warnf("On this server, %s", f.Problems()[0].Message)
		}
		if len(p.links) > 0 && !maps.Equal(p.links, linked.links) {
			logrus.Infof("Listening to other members at their new addresses: %v", slices.Sorted(maps.Values(p.links)))
		}
		links.Keep(p.links, p.mute)
		if linked, pause = p, askGap/2; v.settled(p) {
			pause, since = idleInterval, time.Now()
		} else if time.Since(since) < namesAfter {
			f.search.ask(ctx, f.Cluster.ServerURLs())
		} else {
			f.search.ask(ctx, append(f.Cluster.ServerURLs(), known.NamedURLs()...))
		}
	}
}

// check calls Check again only for other servers, or after a while.
func (f *Finder) check(ctx context.Context, m *etcd.Member, urls []string) error {
	if !slices.Equal(urls, f.checked) || time.Since(f.checkedAt) > recheckAfter {
		f.verdict = f.Check(ctx, urls)
		if f.checked, f.checkedAt = urls, time.Now(); ctx.Err() != nil || watched.Closed(m.Stopped()) {
			f.checked, f.verdict = nil, context.Canceled
		}
	}
	if f.verdict == nil && f.held.Swap(false) {
		f.Cluster.Refresh()
	}
	return f.verdict
}
