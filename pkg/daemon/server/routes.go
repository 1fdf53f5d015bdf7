package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"quorate.dev/quorate/pkg/addons/manifests"
	"quorate.dev/quorate/pkg/cluster/admission"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/hold"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/selfcheck"
	"quorate.dev/quorate/pkg/recovery/k3s"
	"quorate.dev/quorate/pkg/rollout/agents"
)

// drainTime is how long a member turns clients away after a call to drain. It
// covers the removal; if none comes, the member takes clients again by itself.
const drainTime = 3 * time.Second

type none = serverapi.None

var errNoMember = errors.New("this server does not run that member")

func (p *parts) routes(ctx context.Context) *serverapi.Mux {
	mux := serverapi.NewMux(p.id.Secrets.ServerCA(), p.verify, p.ready)
	admission.Routes{
		Gate: p.gate, Cluster: p.cluster, Settings: p.encryption.Shared, Issuer: p.id.Issuer(), Secrets: p.keeper.Secrets, Registered: p.registered.Get,
		CheckDisable: p.addons.CheckJoiner,
	}.Serve(mux)
	p.trial.Serve(ctx, mux)
	p.fence.Serve(mux)
	p.failover.Serve(mux)
	p.hashes.Serve(ctx, mux)
	p.members.Serve(mux)
	p.rollback.Serve(mux)
	p.serveReach(mux)
	p.copyHold().Serve(mux, p.kube)
	p.vips.Serve(mux)
	p.rotation.Serve(mux)
	p.addons.Serve(mux)
	k3s.Follow.Serve(mux, p.welcome)
	k3s.FollowAsServer.Serve(mux, p.welcome)
	agents.Routes{Cluster: p.cluster, Source: p.trial.Releases.Source, Trust: p.rotation.AgentTrust}.Serve(mux)
	p.cluster.ServeEpoch(mux)
	serverapi.ListServers.Serve(mux, func(ctx context.Context, k serverapi.KnownExport) ([]model.Server, error) {
		p.fence.NoteAgent(serverapi.CallerOf(ctx).User, k.Export)
		return p.cluster.Known().Serving(), nil
	})
	serverapi.Submit.Serve(mux, p.members.Submit)
	serverapi.Identify.Serve(mux, func(context.Context, none) (model.Server, error) { return p.self, nil })
	serverapi.GetRoster.Serve(mux, func(ctx context.Context, _ none) (model.Roster, error) {
		if !p.cluster.Seen.Get().Serving {
			return model.Roster{}, errors.New("no etcd quorum is in reach")
		}
		return p.cluster.Roster(ctx)
	})
	serverapi.Recall.Serve(mux, func(context.Context, none) (model.Roster, error) { return p.cluster.Known(), nil })
	serverapi.GetReport.Serve(mux, func(ctx context.Context, _ none) (health.Report, error) { return p.report(ctx), nil })
	serverapi.Describe.Serve(mux, func(context.Context, none) (serverapi.Description, error) { return p.describe(), nil })
	serverapi.RescanBackups.Serve(mux, func(context.Context, none) (none, error) {
		p.snapshots.Rescan()
		return none{}, nil
	})
	serverapi.RotateToken.Serve(mux, func(ctx context.Context, next model.Password) (none, error) {
		return none{}, p.keeper.Rotate(ctx, next)
	})
	serverapi.CheckToken.Serve(mux, p.keeper.Knows)

	// etcd registers its own metrics with the default registry.
	registry := prometheus.NewRegistry()
	registry.MustRegister(p.health, p.checker, p.members.Observations)
	mux.Guard("GET /metrics", model.MetricsToken, promhttp.HandlerFor(prometheus.Gatherers{registry, prometheus.DefaultGatherer}, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4,
	}))

	serverapi.Defragment.Serve(mux, func(ctx context.Context, id quorum.ID) (none, error) {
		if m := p.cluster.Local.Get(); m != nil && m.ID() == id {
			defer p.cluster.Refresh()
			return none{}, m.Defragment(ctx)
		}
		return none{}, errNoMember
	})
	hold.Route.Serve(mux, func(ctx context.Context, r hold.Request) (none, error) {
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
	return mux
}

func (p *parts) report(ctx context.Context) health.Report {
	report := p.health.Report(ctx)
	report.Addons, report.Notes = p.addons.Describe(ctx, p.cluster.Seen.Get().Serving && p.balancer.Current.Get() != "")
	report.Notes = slices.Concat(p.copyHold().Notes(p.cfg.APIVIPs), report.Notes, p.encryption.Notes(), report.Backups.Notes())
	if p.cluster.Seen.Get().Serving {
		report.Notes = append(report.Notes, manifests.Notes(ctx, p.cluster.Etcd)...)
	}
	return report
}

func (p *parts) describe() serverapi.Description {
	vips, vipProblems := p.vips.Describe()
	return serverapi.Description{
		Backups: p.snapshots.Backups(), Progress: p.spec.Progress.Get(), VIPs: vips,
		Problems: slices.Concat(p.checker.Problems(), p.hashes.Problems(), p.members.Problems(), vipProblems, p.keyProblems()),
	}
}

func (p *parts) memberFigures() selfcheck.Member {
	if m := p.cluster.Local.Get(); m != nil {
		return selfcheck.Member{Disk: m.Disk(), Network: m.Network()}
	}
	return selfcheck.Member{}
}

func (p *parts) verify(ctx context.Context, access model.Access, caller serverapi.Caller) error {
	if access == model.NodePassword {
		if p.leftOut() { // it would send agents back to the old CAs
			return identity.ErrLeftOut
		}
		return p.passwords.Verify(ctx, caller.User, caller.Password)
	}
	return p.keeper.Verify(ctx, access, caller.Password)
}
