package server

import (
	"context"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/membership/moved"
	"quorate.dev/quorate/pkg/recovery/reach"
)

// wireMoved finds the other members when they have all started at new addresses.
func (p *parts) wireMoved() {
	p.moved = moved.New(moved.Values{Self: p.self, PeerURL: etcd.PeerURL(p.cfg.IP()), Cluster: p.cluster, Check: p.checkMoved, Fail: p.end})
	p.add(feature{tier: storeTier, run: loops{p.moved.Run}, serve: routesOf(p.moved.Serve), describe: problemsOf(p.moved.Problems)})
}

func (p *parts) checkMoved(ctx context.Context, urls []string) error {
	p.logs.Compare(ctx, urls)
	writers, err := backup.Writers(p.cfg.Backup, backup.Timeline{}, "", "")
	if err != nil {
		return err
	}
	var stores []store.Store
	for _, w := range writers {
		stores = append(stores, w.Store)
	}
	return reach.CheckStores(ctx, p.cluster.API, urls, stores, identity.Fingerprint(p.id.Secrets.Authorities))
}
