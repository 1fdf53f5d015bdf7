package liveness

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

const (
	// listInterval is how soon a new host is watched, and an old opinion dropped.
	listInterval = 2 * time.Second
	// serverStep gives a server whose kernel answers two seconds or more, as it may only be short of CPU.
	serverStep = 200 * time.Millisecond
)

// Values are what a Server takes.
type Values struct {
	// Node is this server's.
	Node   string
	API    *serverapi.Client
	Roster func() model.Roster
	Nodes  func() []*corev1.Node
	// Verdict is kept current.
	Verdict *watched.Value[Verdict]
}

// Server is one server's part in watching the others and the agents.
type Server struct {
	Values
	hosts   *probes[netip.AddrPort]
	servers *probes[string]
	own     watched.Value[Opinion]
	changed watched.Trigger
	news    watched.Value[struct{}]

	mu    sync.Mutex
	heard map[string]received
	// offers holds when each agent last offered to observe.
	offers map[string]time.Time
	// outvoted holds when this server last won the witness against each other.
	outvoted map[string]time.Time
}

type received struct {
	Opinion
	at time.Time
}

// NewServer returns one that has heard nothing yet.
func NewServer(v Values) *Server {
	s := &Server{Values: v, changed: watched.NewTrigger(), heard: map[string]received{}, offers: map[string]time.Time{}, outvoted: map[string]time.Time{}}
	s.hosts, s.servers = newProbes(s.changed, hostprobe.Watch), newProbes(s.changed, s.watchServer)
	s.own.Set(Opinion{Observer: v.Node})
	return s
}

// Outvoted notes that this server has won the witness against another.
func (s *Server) Outvoted(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outvoted[node] = time.Now()
	s.changed.Fire()
}

// Findings returns what this server's own probes say of each host's kernel.
func (s *Server) Findings() map[string]Finding { return s.hosts.found() }

// Changed returns a channel that closes when Findings or the verdict have changed.
func (s *Server) Changed() <-chan struct{} { return s.news.Changed() }

// Run probes, shares and judges until ctx ends.
func (s *Server) Run(ctx context.Context) {
	var telling set[string]
	defer s.hosts.set.all.Wait()
	defer s.servers.set.all.Wait()
	defer telling.all.Wait()
	run.Loop{Every: listInterval, Wake: s.changed.Fired}.Run(ctx, func(ctx context.Context) error {
		defer watched.Pause(ctx, tellGap, nil)
		s.judge()
		urls := map[string]string{}
		for _, server := range s.Roster().Current() {
			urls[server.Node] = server.URL
		}
		hosts := s.addresses()
		delete(hosts, s.Node)
		delete(urls, s.Node)
		s.hosts.keep(ctx, hosts)
		s.servers.keep(ctx, urls)
		telling.keep(ctx, urls, s.tell)
		return nil
	})
}

func (s *Server) judge() {
	own := Opinion{Observer: s.Node, Hosts: s.hosts.states(), Servers: s.servers.states()}
	s.mu.Lock()
	maps.DeleteFunc(s.heard, func(_ string, r received) bool { return time.Since(r.at) > opinionLife })
	maps.DeleteFunc(s.offers, func(_ string, at time.Time) bool { return time.Since(at) > 2*offerInterval })
	others := []Heard{{Opinion: WitnessOpinion(s.outvoted, s.hosts.found(), s.servers.found())}}
	for _, r := range s.heard {
		others = append(others, Heard{r.Opinion, time.Since(r.at)})
	}
	s.mu.Unlock()
	if was, now := s.Verdict.Get(), Judge(own, others); !slices.Equal(was.Down, now.Down) || !slices.Equal(was.Silent, now.Silent) {
		s.Verdict.Set(now)
		s.news.Set(struct{}{})
	}
	if was := s.own.Get(); !maps.Equal(was.Hosts, own.Hosts) || !maps.Equal(was.Servers, own.Servers) {
		s.own.Set(own)
		s.news.Set(struct{}{})
	}
}

// addresses returns a port of each host that firewalls let through: the server API's, or else the kubelet's.
func (s *Server) addresses() Addresses {
	all := Addresses{}
	for _, node := range s.Nodes() {
		i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP })
		if port := node.Status.DaemonEndpoints.KubeletEndpoint.Port; i >= 0 && port > 0 {
			if ip, err := netip.ParseAddr(node.Status.Addresses[i].Address); err == nil {
				all[node.Name] = netip.AddrPortFrom(ip, uint16(port))
			}
		}
	}
	for _, server := range s.Roster().Current() {
		if address, err := netip.ParseAddrPort(strings.TrimPrefix(server.URL, "https://")); err == nil {
			all[server.Node] = address
		}
	}
	return all
}

func (s *Server) watchServer(ctx context.Context, url string, interval func() time.Duration, tell func(hostprobe.State)) {
	hostprobe.Watcher{Interval: interval, Step: serverStep, Probe: func(ctx context.Context) error {
		_, err := serverapi.Identify.Call(ctx, s.API, url, serverapi.None{})
		if errors.As(err, new(*serverapi.Error)) { // a refusal is an answer too
			return nil
		}
		return err
	}}.Run(ctx, tell)
}

func (s *Server) tell(ctx context.Context, _, url string) {
	share(ctx, &s.own, func(ctx context.Context, own Opinion) (time.Duration, error) {
		_, err := tell.Call(ctx, s.API, url, own)
		return repeatInterval, err
	})
}

// Serve adds the routes on which other observers give their opinions.
func (s *Server) Serve(mux *serverapi.Mux) {
	tell.Serve(mux, func(_ context.Context, o Opinion) (serverapi.None, error) {
		s.hear(o)
		return serverapi.None{}, nil
	})
	offer.Serve(mux, func(ctx context.Context, o Opinion) (Addresses, error) {
		agent := serverapi.CallerOf(ctx).User // an agent speaks only for itself
		s.mu.Lock()
		s.offers[agent] = time.Now()
		offered := slices.Collect(maps.Keys(s.offers))
		s.mu.Unlock()
		hosts := s.own.Get().Hosts
		if _, probed := hosts[agent]; !probed { // it asks again soon
			return nil, errors.New("this server has not heard from that host yet")
		} else if !slices.Contains(AgentsToObserve(len(s.Roster().Current()), offered, hosts), agent) {
			return nil, nil
		}
		s.hear(Opinion{Observer: agent, Hosts: o.Hosts})
		others := s.addresses()
		delete(others, agent)
		return others, nil
	})
}

func (s *Server) hear(o Opinion) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard[o.Observer] = received{o, time.Now()}
	s.changed.Fire()
}
