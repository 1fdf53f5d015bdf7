package server

import (
	"context"
	"sync/atomic"

	"quorate.dev/quorate/pkg/addons"
	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/backup/snapshots"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/admission"
	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/membership/hashcheck"
	"quorate.dev/quorate/pkg/membership/leader"
	"quorate.dev/quorate/pkg/membership/logcheck"
	"quorate.dev/quorate/pkg/membership/metadata"
	"quorate.dev/quorate/pkg/membership/moved"
	"quorate.dev/quorate/pkg/membership/own"
	"quorate.dev/quorate/pkg/membership/pair"
	"quorate.dev/quorate/pkg/membership/selfcheck"
	"quorate.dev/quorate/pkg/membership/status"
	"quorate.dev/quorate/pkg/recovery/migrate/fence"
	"quorate.dev/quorate/pkg/rollout/trial"
)

// parts holds all that runs in a server that is not fenced. A part has a field only if another needs it.
type parts struct {
	*host
	features []feature

	balancer   *proxy.Balancer
	kube       *kube.Clients
	secrets    *identity.SecretsSync
	encryption *encryption.Server
	passwords  *admission.Passwords
	snapshots  *snapshots.Controller
	fence      *fence.Fence
	checker    *selfcheck.Checker
	hashes     *hashcheck.Checker
	logs       *logcheck.Guard
	moved      *moved.Finder
	pair       *pair.Keeper
	hosts      *liveness.Server
	status     *status.Controller
	leader     *leader.Controller
	member     *own.Member
	metadata   *metadata.Controller
	trial      *trial.Trial
	addons     *addons.Manager
	// metricsSocket is where the API server reaches the metrics API.
	metricsSocket *proxy.Socket

	// verdict names the servers and hosts that have stopped answering.
	verdict watched.Value[liveness.Verdict]
	// registered is set once etcd holds this server's entry and the cluster's sealed secrets.
	registered watched.Value[bool]
	stopping   atomic.Bool
	// unknownCA is set while the other servers answer only with CAs that this one does not know.
	unknownCA atomic.Bool
	// end stops the server for a cause.
	end context.CancelCauseFunc
}

// tiers holds the goroutines of each.
type tiers [tierCount]*process.Group

// runParts runs a server that is not fenced.
func runParts(ctx context.Context, h *host) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var t tiers
	for i := range t {
		t[i] = process.NewGroup(fail)
	}
	p := &parts{host: h, end: fail}
	if err := p.wire(t[controllersTier].Context); err != nil {
		return err
	}
	for _, f := range p.features {
		for _, loop := range f.run {
			t[f.tier].Run(loop)
		}
		for _, loop := range f.try {
			t[f.tier].Try(loop)
		}
	}
	<-ctx.Done()
	return p.stop(ctx, t)
}

// wire makes the parts, each after those that it takes. ctx bounds the controllers' handlers.
func (p *parts) wire(ctx context.Context) error {
	if err := p.wireCluster(ctx); err != nil {
		return err
	}
	p.wireRecovery()
	p.wireSelfCheck()
	p.wireChecks()
	p.wireMoved()
	p.wireLeader(ctx)
	p.wireMember()
	p.wireMetadata(ctx)
	p.wireRollout()
	if err := p.wireAddons(); err != nil {
		return err
	}
	p.wireAddress()
	p.wireKeys()
	p.wireAvailability()
	p.wireChildren()
	p.wireListeners()
	p.add(feature{tier: controllersTier, run: loops{p.notify}})
	return nil
}
