package server

import (
	"context"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/availability/workloads"
	"quorate.dev/quorate/pkg/cluster/health"
)

// wireAvailability watches the other hosts, and moves what a dead one did.
func (p *parts) wireAvailability() {
	p.hosts = liveness.NewServer(liveness.Values{Node: p.cfg.Name, API: p.cluster.API, Roster: p.cluster.Known, Nodes: p.kube.AllNodes, Verdict: &p.verdict})
	p.add(feature{tier: networkTier, run: loops{p.hosts.Run}, serve: routesOf(p.hosts.Serve)})

	pods := &workloads.Controller{Values: workloads.Values{
		Node: p.cfg.Name, Kube: p.kube, Nodes: p.kube.AllNodes, Event: p.kube.NodeEvent,
		Findings: p.hosts.Findings, Changed: p.hosts.Changed,
		Verdict: func() liveness.Verdict {
			if !p.cluster.Known().AllFailOver() { // a leader of an earlier release would never undo it
				return liveness.Verdict{}
			}
			return p.verdict.Get()
		},
	}}
	p.add(feature{tier: controllersTier, run: loops{p.onceAPIIsUp(p.whileLeading(pods.Run))}, report: func(_ context.Context, r *health.Report) {
		r.Notes = append(r.Notes, pods.Notes()...)
	}})

	p.wireAPIService()
}
