package server

import (
	"context"
	"time"

	"quorate.dev/quorate/pkg/addons/manifests"
	"quorate.dev/quorate/pkg/addons/metricsapi"
	"quorate.dev/quorate/pkg/addons/netpol"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/kube/node"
	"quorate.dev/quorate/pkg/recovery/k3s"
)

// tiers are stopped from the last to the first, so that each can finish its work on the ones before.
type tiers struct{ network, store, backups, api, controllers, vips *process.Group }

// runParts runs a server that is not fenced.
func runParts(ctx context.Context, h *host) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	t := tiers{process.NewGroup(fail), process.NewGroup(fail), process.NewGroup(fail), process.NewGroup(fail), process.NewGroup(fail), process.NewGroup(fail)}
	p, err := assemble(t.controllers.Context, h, fail)
	if err != nil {
		return err
	}
	p.startNetwork(t.network)
	t.store.Try(p.seat.Run)
	// Without the secrets, which etcd holds from then on, a snapshot is no whole cluster.
	t.backups.Run(run.After(&p.registered, func(registered bool) bool { return registered }, p.snapshots.Run))
	for _, program := range h.plane.Programs(h.cluster.SocketURL) {
		program.Notify = p.checker.Notify
		if program.Name == controlplane.APIServer {
			program.Flags[metricsapi.SocketFlag] = p.metricsSocket.URL
			if !h.plane.HasOwnEncryption() {
				program.Flags[controlplane.ReloadEncryptionFlag] = "true"
			}
			if p.id.Settings.FromK3s {
				program.Flags["api-audiences"] += "," + k3s.Audience
			}
			t.api.Try(func(ctx context.Context) error {
				if err := p.stepUp(ctx, program); err != nil {
					return err
				}
				p.whileKeyIsCurrent(ctx, func(ctx context.Context) { p.runAPIServer(ctx, program) })
				return nil
			})
		} else {
			t.controllers.Run(run.After(&p.balancer.Current, p.isOwnAPI, p.controller(program)))
		}
	}
	p.startControllers(t.controllers)
	t.vips.Run(p.vips.Run)
	<-ctx.Done()
	return p.stop(ctx, t)
}

func (p *parts) startNetwork(g *process.Group) {
	g.Run(p.cluster.FollowEpoch)
	g.Run(p.cluster.Track)
	g.Run(p.failover.Run)
	g.Run(p.rollback.Run)
	g.Run(p.balancer.Run)
	g.Run(func(ctx context.Context) { p.fence.Gossip(ctx, p.cluster.API) })
	g.Run(func(ctx context.Context) {
		for {
			_, changed := p.cluster.Seen.Watch()
			if p.fence.Announce(); !watched.Pause(ctx, time.Second, changed) {
				return
			}
		}
	})
	g.Try(func(ctx context.Context) error { return p.serve(ctx, p.routes(ctx)) })
	g.Try(p.serveEtcdPort)
	g.Try(func(ctx context.Context) error { return p.addons.ServeMetrics(ctx, p.metricsSocket) })
	if p.needsBalancer() {
		g.Try(p.serveBalancer)
	}
}

func (p *parts) startControllers(g *process.Group) {
	g.Try(p.kube.Run)
	g.Try(p.entry.Run)
	g.Run(registry.Older{Cluster: p.cluster, ServerCA: p.id.Secrets.Trusted(datadir.ServerCA)}.Run)
	g.Run(p.whileLeading(func(ctx context.Context) { registry.Sweep(ctx, p.cluster, p.kube) }))
	g.Run(func(ctx context.Context) { p.keeper.Follow(ctx, &p.cluster.Records) })
	g.Run(func(ctx context.Context) { identity.Renew(ctx, p.cfg, p.id.Issuer()) })
	g.Run(func(ctx context.Context) { p.trial.Run(ctx, &p.cluster.Seen, p.registered.Get) })
	g.Run(p.watchForNewCAs)
	g.Run(func(ctx context.Context) { p.rotation.CatchUp(ctx, p.cfg.Name) })
	g.Run(p.encryption.Run)
	g.Run(p.whileLeading(p.leadEncryption))
	g.Run(p.notify)
	g.Run(p.checker.Run)
	g.Run(p.guardDisk)
	g.Run(p.members.Run)
	g.Run(p.members.Upkeep)
	g.Run(p.members.StepDownWhenImpaired)
	g.Run(p.hashes.Run)
	g.Run(p.health.Run)
	g.Run(p.health.Heartbeat)
	g.Run(p.spec.Run)
	g.Run(p.snapshots.Publish)
	g.Run(p.metadata.Run)
	g.Run(p.onceAPIIsUp((&manifests.Controller{Dir: p.dir.Manifests(), Server: p.self.ID, Kube: p.kube, Cluster: p.cluster}).Run))
	g.Run(p.onceAPIIsUp(func(ctx context.Context) {
		p.addons.DeployBasics(ctx)
		p.whileLeading(p.addons.KeepBasics)(ctx)
	}))
	g.Run(p.addons.Follow)
	g.Run(p.onceAPIIsUp(p.addons.Run))
	g.Run(p.onceAPIIsUp(p.whileLeading(p.addons.Lead)))
	if p.cfg.Disable.Agent {
		g.Run(p.onceAPIIsUp(p.metadata.StandIn))
	} else {
		g.Try(p.runNode)
	}
}

func (p *parts) runNode(ctx context.Context) error {
	if err := identity.IssueToOwnNode(p.cfg, p.id.Issuer()); err != nil {
		return err
	}
	mayRegister := p.onceAPIIsUp(func(ctx context.Context) {
		p.awaitOwnAPI(ctx)
		p.metadata.AwaitRegistration(ctx)
		p.addons.AwaitPolicies(ctx)
	})
	return node.Run(ctx, node.Values{
		Config: &p.cfg.Node, Settings: p.id.Settings, MayRegister: mayRegister, Notify: p.checker.Notify,
		Policies: netpol.OnNode(p.addons.Runs(config.NetworkPolicy)),
	})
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
