package server

import (
	"context"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/addons/metricsapi"
	"quorate.dev/quorate/pkg/addons/netpol"
	"quorate.dev/quorate/pkg/availability/roles"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/clustercopy"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/kube/node"
	"quorate.dev/quorate/pkg/membership/selfcheck"
	"quorate.dev/quorate/pkg/recovery/k3s"
)

// wireChildren runs Kubernetes's programs.
func (p *parts) wireChildren() {
	for _, program := range p.plane.Programs(p.cluster.SocketURL) {
		switch program.Notify = p.checker.Notify; {
		case program.Name == controlplane.APIServer:
			p.add(feature{tier: apiTier, try: vitalLoops{p.apiServer(program)}})
		case program.ElectsItself():
			p.add(feature{tier: controllersTier, run: loops{p.controller(program.Name, program.Run)}})
		default: // it stops first, so that another server takes over while this one stops
			p.add(feature{tier: addressTier, run: loops{p.controller(program.Name, p.inRole(program))}})
		}
	}
	if !p.cfg.Disable.Agent {
		p.add(feature{tier: controllersTier, try: vitalLoops{p.runNode}})
	}
}

func (p *parts) apiServer(program controlplane.Program) func(context.Context) error {
	program.Flags[metricsapi.SocketFlag] = p.metricsSocket.URL
	if !p.plane.HasOwnEncryption() {
		program.Flags[controlplane.ReloadEncryptionFlag] = "true"
	}
	if p.id.Settings.FromK3s {
		program.Flags["api-audiences"] += "," + k3s.Audience
	}
	return func(ctx context.Context) error {
		if err := p.stepUp(ctx, program); err != nil {
			return err
		}
		p.whileKeyIsCurrent(ctx, func(ctx context.Context) { p.runAPIServer(ctx, program) })
		return nil
	}
}

// controller returns a part that runs the scheduler or the controller manager. The latter starts afresh when a
// copy's hold ends, as it would otherwise wait for up to 17 minutes before it tries to create a Pod again.
func (p *parts) controller(name string, program func(context.Context)) func(context.Context) {
	return run.After(&p.balancer.Current, p.isOwnAPI, func(ctx context.Context) {
		if name != controlplane.ControllerManager {
			program(ctx)
			return
		}
		p.copyHold().Follow(ctx, func(ctx context.Context, _ bool) { program(ctx) })
	})
}

// inRole returns a part that runs the scheduler or the controller manager, and holds the election for it.
func (p *parts) inRole(program controlplane.Program) func(context.Context) {
	c := p.cluster
	elected := roles.New(roles.Values{
		Name: program.Name, Node: p.cfg.Name, Etcd: c.Etcd, Records: &c.Records, Known: c.Known, HasQuorum: p.hasQuorum,
		Leases: p.kube.CoordinationV1().Leases(metav1.NamespaceSystem), Events: p.kube.Events,
		Verdict: &p.verdict, API: &p.balancer.Current, IsOwnAPI: p.isOwnAPI,
	}).Elect(program.Program)
	if !p.cfg.Disable.APIServer {
		return elected.Run
	}
	// The child may call any server's API, and one of an earlier release refuses requests that name a holder.
	allCheck := func() (bool, <-chan struct{}) { return c.Known().AllFailOver(), nil }
	return func(ctx context.Context) {
		_ = run.Follow(ctx, allCheck, func(ctx context.Context, all bool) error { // a program returns no error
			if all {
				elected.Run(ctx)
			} else {
				program.Run(ctx)
			}
			return nil
		})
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

// runAPIServer starts it once etcd answers, since it would rather exit than wait, and keeps it running until ctx ends.
func (p *parts) runAPIServer(ctx context.Context, program controlplane.Program) {
	// A cluster of one needs nobody else, so its API server can load while etcd does.
	if !p.id.Founding && !p.isOnlyMember() {
		if _, err := p.cluster.Seen.Await(ctx, func(seen cluster.Observed) bool { return seen.Serving }); err != nil {
			return
		}
	}
	p.copyHold().Follow(ctx, func(ctx context.Context, held bool) {
		program := program
		if program.Flags = maps.Clone(program.Flags); held {
			program.Flags[clustercopy.HoldFlag] = "true"
		}
		p.followRetirement(ctx, program)
	})
}

func (p *parts) followRetirement(ctx context.Context, program controlplane.Program) {
	const reconciler = "endpoint-reconciler-type"
	if program.Flags[reconciler] != "" {
		program.Run(ctx)
		return
	}
	// A retired server is about to be switched off, so it leaves the Endpoints of
	// the kubernetes Service. An API server does that only by stopping.
	retired := func() (bool, <-chan struct{}) {
		state, changed := p.member.State.Watch()
		return state.Retired, changed
	}
	_ = run.Follow(ctx, retired, func(ctx context.Context, retired bool) error { // a program returns no error
		if retired {
			program.Flags[reconciler] = "none"
		} else {
			delete(program.Flags, reconciler)
		}
		program.Run(ctx)
		return nil
	})
}

// isOnlyMember reports whether this server remembers no member but its own.
func (h *host) isOnlyMember() bool {
	members := h.cluster.Known().Members
	_, own := members.OfNode(h.cfg.Name)
	return own && len(members) == 1
}

// isOwnAPI reports whether the balancer's backend is the one that this host's kubeconfigs lead to.
func (h *host) isOwnAPI(address string) bool {
	return address != "" && (h.cfg.Disable.APIServer || address == h.self.API)
}

// probes returns the health checks of the control plane's programs.
func (p *parts) probes() map[string]selfcheck.Probe {
	probes := map[string]selfcheck.Probe{}
	for _, program := range p.plane.Programs(p.cluster.SocketURL) {
		switch {
		case program.Name == controlplane.APIServer: // the balancer checks it already, and prefers it
			probes[program.Name] = func(context.Context) bool { return p.isOwnAPI(p.balancer.Current.Get()) }
		case program.Listen.Port() != 0: // --secure-port=0 turns the endpoint off
			probes[program.Name] = selfcheck.Healthz(program.Listen)
		}
	}
	return probes
}
