package server

import (
	"context"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/recovery/reach"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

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
