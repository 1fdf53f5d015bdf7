package server

import (
	"context"
	"time"

	"quorate.dev/quorate/pkg/backup/snapshots"
	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster/clustercopy"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
	"quorate.dev/quorate/pkg/recovery/k3s"
	"quorate.dev/quorate/pkg/recovery/migrate/fence"
	"quorate.dev/quorate/pkg/recovery/reach"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// wireRecovery keeps the backups, and takes part in resets, copies, moves and takeovers.
func (p *parts) wireRecovery() {
	p.snapshots = snapshots.New(snapshots.Values{
		Member: &p.cluster.Local, Etcd: p.cluster.Etcd, Cluster: p.cluster,
		Kube: p.kube, Settings: p.cfg.Backup, Dir: p.dir, Node: p.cfg.Name,
		Fingerprint: identity.Fingerprint(p.id.Secrets.Authorities), APIReady: p.apiReady,
		ReadableBefore: func() int64 { return p.encryption.Record().ReadableBefore() },
		IsStandby:      func() bool { return p.member.State.Get().Phase == ownplan.Standby },
		Probed:         func() int64 { return p.cluster.Seen.Get().Revision() },
	})
	p.add(feature{
		tier: backupsTier, serve: routesOf(p.serveBackups),
		// Without the secrets, which etcd holds from then on, a snapshot is no whole cluster.
		run:      loops{run.After(&p.registered, func(registered bool) bool { return registered }, p.snapshots.Run)},
		describe: func(d *serverapi.Description) { d.Backups = p.snapshots.Backups() },
	})
	p.add(feature{tier: controllersTier, run: loops{p.snapshots.Publish}})

	p.fence = p.newFence(func() { p.restart(errFence) })
	p.add(feature{tier: networkTier, serve: routesOf(p.fence.Serve), run: loops{
		func(ctx context.Context) { p.fence.Gossip(ctx, p.cluster.API) },
		func(ctx context.Context) {
			run.Loop{Every: time.Second, Wake: p.cluster.Seen.Changed}.Run(ctx, func(context.Context) error {
				p.fence.Announce()
				return nil
			})
		},
	}})

	p.add(feature{
		serve: func(_ context.Context, mux *serverapi.Mux) { p.copyHold().Serve(mux, p.cluster.Etcd, p.kube) },
		report: func(_ context.Context, r *health.Report) {
			r.Notes = append(r.Notes, p.copyHold().Notes(p.cfg.APIVIPs)...)
		},
	})
	p.add(feature{serve: func(_ context.Context, mux *serverapi.Mux) {
		k3s.Follow.Serve(mux, p.welcome)
		k3s.FollowAsServer.Serve(mux, p.welcome)
	}})
}

func (p *parts) serveBackups(mux *serverapi.Mux) {
	serverapi.RescanBackups.Serve(mux, func(context.Context, none) (none, error) {
		p.snapshots.Rescan()
		return none{}, nil
	})
	p.serveSuspect(mux)
	p.serveReach(mux)
}

// serveReach adds the route on which a reset, a restore or `quorate status` asks how far this server's data goes.
func (p *parts) serveReach(mux *serverapi.Mux) {
	reach.Route.Serve(mux, func(ctx context.Context, _ none) ([]resetplan.Reach, error) {
		log, hasLog, err := reach.OfLog(etcd.Folder{Dir: p.dir}, p.cluster.Known(), p.cluster.Local.Get())
		if err != nil {
			return nil, err
		}
		all, err := reach.OfStore(ctx, store.Folder(p.cfg.Backup.Dir), identity.Fingerprint(p.id.Secrets.Authorities))
		if hasLog {
			all, err = append(all, log), nil // the folder has nothing that the log lacks
		}
		for i := range all {
			all[i].Node = p.cfg.Name
		}
		return all, err
	})
}

func (h *host) newFence(restart func()) *fence.Fence {
	return fence.New(fence.Values{Dir: h.dir, Node: h.cfg.Name, Cluster: h.cluster.Known, Restart: restart}, h.stored.Fence)
}

func (h *host) copyHold() clustercopy.Hold {
	return clustercopy.Hold{IsCopy: h.id.Settings.CopyOf != "", Records: &h.cluster.Records}
}
