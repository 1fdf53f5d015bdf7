package server

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"quorate.dev/quorate/internal/admission"
	"quorate.dev/quorate/pkg/health"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
)

// drainTime is how long a member turns clients away after a call to drain. It
// covers the removal; if none comes, the member takes clients again by itself.
const drainTime = 3 * time.Second

type none = serverapi.None

var errNoMember = errors.New("this server does not run that member")

func (s *server) routes(ctx context.Context) *serverapi.Mux {
	mux := serverapi.NewMux(s.identity.authorities.ServerCA(), s.verifyToken, s.ready)
	gate := admission.NewGate(s.cluster, s.kube, admission.Server{Node: s.self.Node, Hosts: servedHosts(s.plane)})
	s.agentRoutes(mux, gate)
	s.releaseRoutes(ctx, mux)
	s.migrationRoutes(mux)
	admission.Admit.Serve(mux, func(ctx context.Context, a admission.Application) (serverapi.Admission, error) {
		return s.admit(ctx, gate, a)
	})
	serverapi.Submit.Serve(mux, s.members.Submit)
	serverapi.Identify.Serve(mux, func(context.Context, none) (serverapi.Server, error) { return s.self, nil })
	serverapi.GetStanding.Serve(mux, func(ctx context.Context, _ none) (serverapi.Standing, error) {
		if !s.cluster.Seen.Get().Serving {
			return serverapi.Standing{}, errors.New("no etcd quorum is in reach")
		}
		return s.cluster.Standing(ctx)
	})
	serverapi.Recall.Serve(mux, func(context.Context, none) (serverapi.Standing, error) { return s.cluster.Known(), nil })
	serverapi.GetReport.Serve(mux, func(ctx context.Context, _ none) (health.Report, error) { return s.health.Report(ctx), nil })
	serverapi.Describe.Serve(mux, func(context.Context, none) (serverapi.Description, error) { return s.describe(), nil })
	serverapi.RescanBackups.Serve(mux, func(context.Context, none) (none, error) {
		s.snapshots.Rescan()
		return none{}, nil
	})
	serverapi.RotateToken.Serve(mux, s.rotateToken)
	serverapi.CheckToken.Serve(mux, s.isPresentToken)

	// etcd registers its own metrics with the default registry.
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.health, s.members.Observations)
	mux.Guard("GET /metrics", serverapi.MetricsToken, promhttp.HandlerFor(prometheus.Gatherers{registry, prometheus.DefaultGatherer}, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4,
	}))

	serverapi.Defragment.Serve(mux, func(ctx context.Context, id membership.ID) (none, error) {
		if m := s.cluster.Local.Get(); m != nil && m.ID() == id {
			defer s.cluster.Refresh()
			return none{}, m.Defragment(ctx)
		}
		return none{}, errNoMember
	})
	serverapi.Hold.Serve(mux, func(ctx context.Context, _ none) (none, error) {
		if m := s.cluster.Local.Get(); m != nil {
			return none{}, m.Hold(ctx)
		}
		return none{}, errNoMember
	})
	serverapi.Drain.Serve(mux, func(ctx context.Context, id membership.ID) (none, error) {
		if m := s.cluster.Local.Get(); m != nil && m.ID() == id {
			defer s.cluster.Refresh()
			return none{}, m.Drain(ctx, drainTime)
		}
		return none{}, errNoMember
	})
	return mux
}

func (s *server) describe() serverapi.Description {
	return serverapi.Description{Backups: s.snapshots.Backups(), Progress: s.spec.Progress.Get()}
}

func (s *server) admit(ctx context.Context, gate *admission.Gate, a admission.Application) (serverapi.Admission, error) {
	if !s.enrolled.Get() {
		return serverapi.Admission{}, errors.New("it is still starting, or has no etcd quorum")
	}
	standing, err := s.cluster.Standing(ctx)
	if err == nil {
		err = gate.CheckServer(ctx, a)
	}
	if err != nil {
		return serverapi.Admission{}, err
	}
	return serverapi.Admission{Secrets: s.identity.secrets(), Settings: s.identity.state.Settings, Standing: standing}, nil
}
