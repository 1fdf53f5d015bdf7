package server

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
)

// A tier is a set of features that stop together. Each can finish its work on those before it, which stop later.
type tier int

const (
	networkTier tier = iota
	storeTier
	backupsTier
	apiTier
	controllersTier
	addressTier
	tierCount
)

type (
	// loops run until their tier is stopped.
	loops = []func(context.Context)
	// vitalLoops are loops whose error stops the server.
	vitalLoops = []func(context.Context) error
	none       = serverapi.None
)

// A feature is all that one part adds to a server. Every field is optional.
type feature struct {
	tier tier
	run  loops
	try  vitalLoops
	// serve adds its routes. ctx lasts as long as they are served.
	serve func(ctx context.Context, mux *serverapi.Mux)
	// describe adds what only this server knows, such as its problems.
	describe func(*serverapi.Description)
	// report adds to the cluster's health, as this server gives it.
	report  func(context.Context, *health.Report)
	metrics prometheus.Collector
}

func (p *parts) add(f feature) { p.features = append(p.features, f) }

// routesOf is feature.serve for a part whose routes start no work of their own.
func routesOf(serve func(*serverapi.Mux)) func(context.Context, *serverapi.Mux) {
	return func(_ context.Context, mux *serverapi.Mux) { serve(mux) }
}

// problemsOf is feature.describe for a part that has only problems to tell of.
func problemsOf(problems func() []api.ServerProblem) func(*serverapi.Description) {
	return func(d *serverapi.Description) { d.Problems = append(d.Problems, problems()...) }
}

func (p *parts) whileLeading(part func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		run.WhileLeading(ctx, &p.cluster.Local, func(ctx context.Context, _ *etcd.Member) { part(ctx) })
	}
}

// onceAPIIsUp delays a part until some Kubernetes API server is ready.
func (p *parts) onceAPIIsUp(part func(context.Context)) func(context.Context) {
	return run.After(&p.balancer.Current, func(address string) bool { return address != "" }, part)
}

// apiReady reports whether some Kubernetes API server is ready.
func (p *parts) apiReady() bool { return p.balancer.Current.Get() != "" }
