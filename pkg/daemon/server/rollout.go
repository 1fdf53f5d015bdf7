package server

import (
	"context"

	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/rollout"
	"quorate.dev/quorate/pkg/rollout/agents"
	"quorate.dev/quorate/pkg/rollout/rotation"
	"quorate.dev/quorate/pkg/rollout/trial"
)

// wireRollout takes the cluster to its size and version, and through rotations.
func (p *parts) wireRollout() {
	c, restart := p.cluster, func() { p.restart(ErrRestart) }
	p.trial = &trial.Trial{
		Releases: &release.Host{Store: release.Store{Dir: p.dir}, Source: release.Source(p.cfg.ReleaseSource)},
		Ready:    p.ready, Stopping: p.stopping.Load, Restart: restart,
	}
	p.trial.Active.Set(p.self.OnTrial)
	p.add(feature{tier: controllersTier, serve: p.trial.Serve, run: loops{func(ctx context.Context) { p.trial.Run(ctx, &c.Seen, p.registered.Get) }}})

	older := &agents.Older{Etcd: c.Etcd, Kube: p.kube}
	p.add(feature{tier: controllersTier, run: loops{older.Run}, report: func(_ context.Context, r *health.Report) {
		r.Notes = append(r.Notes, older.Notes()...)
	}})

	keys := &rotation.Rotation{Values: rotation.Values{
		Cluster: c, Kube: p.kube, Keys: p.secrets, Dir: p.dir, Running: p.id.Secrets.Authorities,
		Encryption: p.encryption, Secrets: p.storedSecrets(), OlderAgents: older.Nodes, Ready: p.ready, Restart: restart,
	}}
	p.add(feature{tier: controllersTier, serve: routesOf(keys.Serve), run: loops{func(ctx context.Context) { keys.CatchUp(ctx, p.cfg.Name) }}})

	spec := &rollout.Controller{Values: rollout.Values{
		Cluster: c, Kube: p.kube, Members: p.leader, Store: p.trial.Releases.Store, Snapshot: p.snapshots.Save, APIReady: p.apiReady,
		Rotation: keys, Agents: &agents.Upgrader{Etcd: c.Etcd, Records: &c.Records, Kube: p.kube},
	}}
	p.add(feature{
		tier: controllersTier, run: loops{spec.Run},
		serve:    routesOf(agents.Routes{Etcd: c.Etcd, Records: &c.Records, Source: p.trial.Releases.Source, Trust: keys.AgentTrust}.Serve),
		describe: func(d *serverapi.Description) { d.Progress = spec.Progress.Get() },
	})
}
