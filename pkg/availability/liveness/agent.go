package liveness

import (
	"context"
	"maps"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// Agent gives the second opinion in a cluster with fewer than three servers.
type Agent struct {
	Node    string
	API     *serverapi.Client
	Servers func() []model.Server

	mu sync.Mutex
	// asked holds the hosts that each server wants probed.
	asked map[string]Addresses
}

// Run offers to observe, and does so when asked, until ctx ends.
func (a *Agent) Run(ctx context.Context) {
	var own watched.Value[Opinion]
	var offering set[string]
	changed := watched.NewTrigger()
	hosts := newProbes(changed, hostprobe.Watch)
	a.asked = map[string]Addresses{}
	own.Set(Opinion{Observer: a.Node})
	defer hosts.set.all.Wait()
	defer offering.all.Wait()
	run.Loop{Every: repeatInterval, Wake: changed.Fired}.Run(ctx, func(ctx context.Context) error {
		defer watched.Pause(ctx, tellGap, nil)
		if states := hosts.states(); !maps.Equal(states, own.Get().Hosts) {
			own.Set(Opinion{Observer: a.Node, Hosts: states})
		}
		urls := map[string]string{}
		if servers := a.Servers(); NeedsAgents(len(servers)) {
			for _, server := range servers {
				urls[server.Node] = server.URL
			}
		}
		offering.keep(ctx, urls, func(ctx context.Context, server, url string) { a.offer(ctx, &own, server, url, changed) })
		hosts.keep(ctx, a.wanted(urls))
		return nil
	})
}

// wanted returns the hosts that any of these servers has asked for.
func (a *Agent) wanted(servers map[string]string) Addresses {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := Addresses{}
	for server := range servers {
		maps.Copy(all, a.asked[server])
	}
	return all
}

func (a *Agent) offer(ctx context.Context, own *watched.Value[Opinion], server, url string, changed watched.Trigger) {
	share(ctx, own, func(ctx context.Context, o Opinion) (time.Duration, error) {
		hosts, err := offer.Call(ctx, a.API, url, o)
		if err != nil {
			return 0, err
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.asked[server] = hosts
		if changed.Fire(); len(hosts) == 0 {
			return offerInterval, nil
		}
		return repeatInterval, nil
	})
}
