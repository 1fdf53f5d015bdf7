package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	trackInterval = time.Second
	// trackGap is the least time between two looks, however often one is asked for.
	trackGap = 30 * time.Millisecond
)

// Observed is the last seen state of the cluster. It guides traffic and informs people;
// no membership decision rests on it.
type Observed struct {
	// Roster is the last that a quorum confirmed, with the members' present health.
	model.Roster
	Probes etcd.Probes
	// Serving is set if some voter takes calls.
	Serving bool
}

// Revision returns the latest that a member has shown, or zero without a quorum.
func (s Observed) Revision() (revision int64) {
	for _, answer := range s.Probes {
		if s.Serving {
			revision = max(revision, answer.Header.GetRevision())
		}
	}
	return revision
}

// ServerOf finds the server that runs a member.
func (s Observed) ServerOf(id quorum.ID) (model.Server, bool) {
	m, _ := s.Members.ByID(id)
	return s.Server(m.Node())
}

// Server finds a server by its Node's name.
func (s Observed) Server(node string) (model.Server, bool) {
	if i := slices.IndexFunc(s.Servers, func(e model.Server) bool { return e.Node == node }); i >= 0 {
		return s.Servers[i], true
	}
	return model.Server{}, false
}

// APIServers returns the addresses of all Kubernetes API servers.
func (s Observed) APIServers() (addresses []string) {
	for _, e := range s.Roster.Serving() {
		if e.API != "" {
			addresses = append(addresses, e.API)
		}
	}
	return addresses
}

// Track keeps Seen, Records and the proxy's routes current, and remembers the cluster's
// members and servers on disk, until ctx ends.
func (c *Cluster) Track(ctx context.Context) {
	t := tracker{Cluster: c, routes: map[*grpc.ClientConn]route{}, alive: liveness{}}
	if _, err := c.Checked.Await(ctx, func(checked bool) bool { return checked }); err != nil {
		return
	}
	var mirroring sync.WaitGroup
	defer mirroring.Wait()
	mirroring.Go(func() { c.mirrorRecords(ctx) })
	for {
		confirmed := t.look(ctx)
		pause := watched.Beat(trackInterval)
		if !confirmed {
			pause = 5 * trackGap
		} else if m := c.Local.Get(); m != nil && m.Network().Unsure {
			pause = trackInterval / 5
		}
		if !watched.Pause(ctx, trackGap, nil) || !watched.Pause(ctx, pause-trackGap, c.wake) {
			return
		}
	}
}

type tracker struct {
	*Cluster
	routes    map[*grpc.ClientConn]route
	alive     liveness
	lastAsked time.Time
}

type route struct {
	proxy.Upstream
	end context.CancelFunc
}

// look reports whether a quorum confirmed what the server knows.
func (t *tracker) look(ctx context.Context) bool {
	serving := t.probe(ctx)
	ctx, cancel := context.WithTimeout(ctx, trackInterval)
	defer cancel()
	var list model.Roster
	var err error
	switch {
	case serving:
		list, err = t.confirm(ctx)
	case time.Since(t.lastAsked) > trackInterval:
		// Every member that this server remembers may have been replaced since.
		t.lastAsked = time.Now()
		list, err = t.askServers(ctx)
	default:
		return false
	}
	if err != nil {
		return false
	}
	t.remember(list)
	return serving
}

func (t *tracker) probe(ctx context.Context) (serving bool) {
	known, local := t.Known(), t.Local.Get()
	members := slices.Clone(known.Members)
	var own ownMember
	if local != nil {
		// The local member is where it says it is, even before the list agrees.
		own = ownMember{id: local.ID(), badDisk: local.Disk().Impaired(time.Now())}
		self := quorum.Member{ID: own.id, Name: local.Name, PeerURL: local.PeerURL}
		if i := slices.IndexFunc(members, func(m quorum.Member) bool { return m.ID == own.id }); i >= 0 {
			members[i].PeerURL = self.PeerURL
		} else {
			members = append(members, self)
		}
	}
	probed, probes := t.Pool.Probe(ctx, members, 0)
	usable, watchedCalls := usableVoters(probed, probes, known.Members, own), probed
	if local != nil {
		local.NoteLinks(linksOf(probes, own.id))
		local.NoteLogs(probes)
		if !local.Hung() { // or it is this whole process that was frozen, and the calls will finish
			watchedCalls = probed.Without(own.id)
		}
	}
	if len(usable) > 0 && t.alive.update(watchedCalls, time.Now()) { // with nowhere to go, a call may as well wait
		t.Refresh()
	}
	if len(usable) > 0 {
		t.Proxy.Fence.Note(probes[usable[0].ID].Header)
	}
	t.route(usable, own.id)
	t.Pool.Keep(slices.Concat(members, known.Members))

	seen := Observed{Roster: known, Probes: probes, Serving: len(usable) > 0}
	if seen.Members = probed; len(known.Members) > 0 {
		seen.Members = probed[:len(known.Members)]
	}
	for i, listed := range known.Members {
		seen.Members[i].PeerURL = listed.PeerURL
	}
	t.Seen.Set(seen)
	return seen.Serving
}

// route points the proxy at these voters, and moves watches off all others.
func (t *tracker) route(voters quorum.Members, own quorum.ID) {
	var upstreams []proxy.Upstream
	for _, m := range voters {
		conn, err := t.Pool.Conn(m)
		if err != nil {
			continue
		}
		r, ok := t.routes[conn]
		if !ok {
			fit, end := context.WithCancel(context.Background())
			r = route{proxy.Upstream{Conn: conn, Fit: fit, Alive: t.alive.of(m.ID)}, end}
		}
		r.Remote = m.ID != own
		t.routes[conn], upstreams = r, append(upstreams, r.Upstream)
	}
	t.upstreams.Set(upstreams)
	for conn, r := range t.routes {
		// With nowhere to go, a watch may as well stay.
		if len(upstreams) > 0 && !slices.Contains(upstreams, r.Upstream) {
			r.end()
			delete(t.routes, conn)
		}
	}
}
