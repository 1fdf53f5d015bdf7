package server

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// routes returns those of every feature, and the ones that gather from them all.
func (p *parts) routes(ctx context.Context) *serverapi.Mux {
	mux, collectors := serverapi.NewMux(p.id.Secrets.ServerCA(), p.verify, p.ready), prometheus.NewRegistry()
	for _, f := range p.features {
		if f.serve != nil {
			f.serve(ctx, mux)
		}
		if f.metrics != nil {
			collectors.MustRegister(f.metrics)
		}
	}
	serverapi.GetReport.Serve(mux, func(ctx context.Context, _ none) (health.Report, error) { return p.report(ctx), nil })
	serverapi.Describe.Serve(mux, func(context.Context, none) (serverapi.Description, error) {
		d := p.describe()
		d.CrashLoop = p.crashLoop()
		return d, nil
	})
	// etcd registers its own metrics with the default registry.
	mux.Guard("GET /metrics", model.MetricsToken, promhttp.HandlerFor(prometheus.Gatherers{collectors, prometheus.DefaultGatherer}, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4,
	}))
	return mux
}

func (p *parts) report(ctx context.Context) health.Report {
	p.pair.Recheck(ctx)
	report := p.status.Report(ctx)
	for _, f := range p.features {
		if f.report != nil {
			f.report(ctx, &report)
		}
	}
	return report
}

func (p *parts) describe() (d serverapi.Description) {
	for _, f := range p.features {
		if f.describe != nil {
			f.describe(&d)
		}
	}
	return d
}

func (p *parts) verify(ctx context.Context, access model.Access, caller serverapi.Caller) error {
	if access == model.NodePassword {
		if p.leftOut() { // it would send agents back to the old CAs
			return identity.ErrLeftOut
		}
		return p.passwords.Verify(ctx, caller.User, caller.Password)
	}
	return p.secrets.Verify(ctx, access, caller.Password)
}
