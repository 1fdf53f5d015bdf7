package server

import (
	"cmp"
	"context"

	"quorate.dev/quorate/pkg/addons"
	"quorate.dev/quorate/pkg/addons/diskguard"
	"quorate.dev/quorate/pkg/addons/manifests"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/kube/node"
)

// wireAddons deploys the manifests, quorate's own objects and the add-ons.
func (p *parts) wireAddons() (err error) {
	p.addons = addons.NewManager(addons.Values{Config: p.cfg, Settings: p.id.Settings, Cluster: p.cluster, Kube: p.kube})
	if p.metricsSocket, err = proxy.ListenSocket(p.dir.Path("server", "run", "metrics.sock")); err != nil {
		return err
	}
	p.add(feature{tier: networkTier, try: vitalLoops{func(ctx context.Context) error { return p.addons.ServeMetrics(ctx, p.metricsSocket) }}})
	p.add(feature{
		tier: controllersTier, serve: routesOf(p.addons.Serve),
		run: loops{
			p.onceAPIIsUp(func(ctx context.Context) {
				p.addons.DeployBasics(ctx)
				p.whileLeading(p.addons.KeepBasics)(ctx)
			}),
			p.addons.Follow, p.onceAPIIsUp(p.addons.Run), p.onceAPIIsUp(p.whileLeading(p.addons.Lead)), p.guardDisk,
		},
		report: func(ctx context.Context, r *health.Report) {
			running, notes := p.addons.Describe(ctx, p.cluster.Seen.Get().Serving && p.apiReady())
			r.Addons, r.Notes = running, append(r.Notes, notes...)
		},
	})

	files := &manifests.Controller{Dir: p.dir.Manifests(), Server: p.self.ID, Kube: p.kube, Etcd: p.cluster.Etcd}
	p.add(feature{tier: controllersTier, run: loops{p.onceAPIIsUp(files.Run)}, report: func(ctx context.Context, r *health.Report) {
		if p.cluster.Seen.Get().Serving {
			r.Notes = append(r.Notes, manifests.Notes(ctx, p.cluster.Etcd)...)
		}
	}})
	return nil
}

// guardDisk keeps Pods from filling etcd's disk. It does not wait for the Kubernetes API, as Pods run on without that.
func (p *parts) guardDisk(ctx context.Context) {
	diskguard.Run(ctx, diskguard.Values{
		Dir: p.dir, Node: p.cfg.Name, Kube: p.kube, Socket: cmp.Or(p.cfg.Runtime.Endpoint, node.ContainerdSocket),
		StoragePath: p.cfg.StoragePath, BackupDir: p.cfg.Backup.Dir,
	})
}
