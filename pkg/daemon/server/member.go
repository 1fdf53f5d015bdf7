package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/failover"
	"quorate.dev/quorate/pkg/membership/hashcheck"
	"quorate.dev/quorate/pkg/membership/logcheck"
	"quorate.dev/quorate/pkg/membership/own"
)

// drainTime is how long a member turns clients away after a call to drain. It
// covers the removal; if none comes, the member takes clients again by itself.
const drainTime = 3 * time.Second

var errNoMember = errors.New("this server does not run that member")

// wireChecks watches the leader, and this member's contents and log.
func (p *parts) wireChecks() {
	c, folder := p.cluster, etcd.Folder{Dir: p.dir}
	watcher := failover.New(&c.Local, &c.Seen, c.API)
	p.add(feature{tier: networkTier, run: loops{watcher.Run}, serve: routesOf(watcher.Serve)})

	p.wireWitness(watcher)
	p.hashes = hashcheck.New(hashcheck.Values{
		Local: &c.Local, Seen: &c.Seen, API: c.API, Pool: c.Pool, Folder: folder, Interval: p.cfg.HashCheckInterval,
		GiveUp: p.giveUpCorrupt, Suspect: p.markSuspect, Event: p.kube.NodeEvent,
	})
	p.add(feature{tier: controllersTier, run: loops{p.hashes.Run}, serve: p.hashes.Serve, describe: problemsOf(p.hashes.Problems)})

	p.logs = logcheck.New(logcheck.Values{Local: &c.Local, Seen: &c.Seen, API: c.API, ServerURLs: c.ServerURLs, Folder: folder, GiveUp: p.giveUp})
	p.add(feature{tier: networkTier, run: loops{p.logs.Run}, serve: routesOf(p.logs.Serve)})
}

// wireMember runs this server's own member.
func (p *parts) wireMember() {
	v := own.Values{
		Self: p.self, Etcd: p.etcdOptions(), Cluster: p.cluster, Submit: p.leader.Submit, Leave: p.cfg.Disable.Etcd, StaysOut: p.stored.StayOut,
		CheckLog: p.logs.Check,
	}
	v.Etcd.Current = func(id quorum.ID) bool { return p.cluster.Current(id) && !p.moved.Holds() }
	v.Etcd.Stopping, v.Etcd.Witness = p.stopping.Load, p.pair.Standing
	if p.id.Founding {
		v.Founded = state.Open(p.dir).Founded
	}
	p.member = own.New(v)
	p.add(feature{tier: storeTier, try: vitalLoops{p.member.Run}, serve: routesOf(p.serveMember)})
}

func (p *parts) serveMember(mux *serverapi.Mux) {
	serverapi.Defragment.Serve(mux, func(ctx context.Context, id quorum.ID) (none, error) {
		if m := p.cluster.Local.Get(); m != nil && m.ID() == id {
			defer p.cluster.Refresh()
			return none{}, m.Defragment(ctx)
		}
		return none{}, errNoMember
	})
	serverapi.Hold.Serve(mux, func(ctx context.Context, r serverapi.HoldRequest) (none, error) {
		if m := p.cluster.Local.Get(); m != nil {
			return none{}, m.HoldFor(ctx, cmp.Or(r.Limit, m.HoldTime()))
		}
		return none{}, errNoMember
	})
	serverapi.Drain.Serve(mux, func(ctx context.Context, id quorum.ID) (none, error) {
		if m := p.cluster.Local.Get(); m != nil && m.ID() == id {
			defer p.cluster.Refresh()
			return none{}, m.Drain(ctx, drainTime)
		}
		return none{}, errNoMember
	})
}
