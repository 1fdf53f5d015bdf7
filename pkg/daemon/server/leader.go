package server

import (
	"context"

	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/membership/leader"
	"quorate.dev/quorate/pkg/membership/metadata"
	"quorate.dev/quorate/pkg/membership/selfcheck"
	"quorate.dev/quorate/pkg/membership/status"
)

// wireSelfCheck finds what is wrong with this server's programs, certificates, disk and link.
func (p *parts) wireSelfCheck() {
	p.checker = selfcheck.New(selfcheck.Values{Node: p.cfg.Name, Dir: p.dir, Probes: p.probes(), Member: p.memberFigures})
	p.add(feature{tier: controllersTier, run: loops{p.checker.Run}, describe: problemsOf(p.checker.Problems), metrics: p.checker})
}

func (p *parts) memberFigures() selfcheck.Member {
	if m := p.cluster.Local.Get(); m != nil {
		return selfcheck.Member{Disk: m.Disk(), Network: m.Network()}
	}
	return selfcheck.Member{}
}

// wireLeader reports the cluster's health, and changes its members while this server leads.
func (p *parts) wireLeader(ctx context.Context) {
	p.status = status.Register(ctx, status.Values{Node: p.cfg.Name, Cluster: p.cluster, Kube: p.kube, Thresholds: p.cfg.Heartbeat, APIReady: p.apiReady, Describe: p.describe})
	p.add(feature{tier: controllersTier, run: loops{p.status.Run, p.status.Heartbeat}, metrics: p.status})

	p.leader = leader.Register(ctx, p.cluster, p.kube, leader.Repair{NotReady: p.status.NotReady, SteadyAfter: p.cfg.Heartbeat.Unknown})
	p.leader.Contents, p.leader.Deltas = p.hashes, !p.cfg.Backup.Disabled && p.cfg.Backup.DeltaPeriod > 0
	p.add(feature{
		tier: controllersTier, run: loops{p.leader.Run, p.leader.Upkeep, p.leader.StepDownWhenImpaired},
		describe: problemsOf(p.leader.Problems), metrics: p.leader.Observations,
		serve: func(_ context.Context, mux *serverapi.Mux) {
			p.leader.Serve(mux)
			serverapi.Submit.Serve(mux, p.leader.Submit)
		},
	})
}

// wireMetadata describes this server's member on its Node.
func (p *parts) wireMetadata(ctx context.Context) {
	p.metadata = metadata.Register(ctx, p.cfg, p.kube, p.member)
	f := feature{tier: controllersTier, run: loops{p.metadata.Run}}
	if p.cfg.Disable.Agent {
		f.run = append(f.run, p.onceAPIIsUp(p.metadata.StandIn))
	}
	p.add(f)
}
