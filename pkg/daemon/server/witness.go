package server

import (
	"context"
	"sync"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/witness"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/failover"
	"quorate.dev/quorate/pkg/membership/pair"
)

// wireWitness lets this server go on without the other of two voters.
func (p *parts) wireWitness(watcher *failover.Watcher) {
	c := p.cluster
	p.pair = pair.New(pair.Values{
		Node: p.cfg.Name, Cluster: c, Folder: etcd.Folder{Dir: p.dir},
		Witnesses: &witness.Client{API: c.API, Trust: p.witnessTrust, Bucket: p.witnessBucket()},
		Watch:     watcher.WatchOther, Stopping: p.stopping.Load, Event: p.kube.NodeEvent,
		Disputed: func(m *etcd.Member) bool { return p.hashes.Disputed(m) },
		Won:      func(node string) { p.hosts.Outvoted(node) },
	})
	p.add(feature{tier: storeTier, run: loops{p.pair.Run}, describe: p.pair.Describe, serve: func(_ context.Context, mux *serverapi.Mux) {
		p.pair.Serve(mux)
		witness.Registrar{Cluster: c, Trust: p.witnessTrust}.Serve(mux)
	}})
}

func (p *parts) witnessTrust() witness.Trust {
	keys, known := p.id.Secrets, p.cluster.Known()
	return witness.Trust{
		Serial: keys.Ring.Serial, ServerCA: keys.Trusted(datadir.ServerCA), PeerCA: keys.Trusted(datadir.EtcdPeerCA),
		Servers: append(known.URLs(""), known.NamedURLs()...),
	}
}

// witnessBucket keeps the object of the present cluster, so that the service is checked only once.
func (p *parts) witnessBucket() func(context.Context) (witness.Object, error) {
	var mu sync.Mutex
	objects := map[quorum.ID]*store.Object{}
	of := func(id quorum.ID) (_ *store.Object, err error) {
		mu.Lock()
		defer mu.Unlock()
		if objects[id] == nil {
			objects[id], err = store.NewObject(p.cfg.Backup.S3, witness.ObjectName(id))
		}
		return objects[id], err
	}
	return func(ctx context.Context) (witness.Object, error) {
		object, err := of(p.cluster.Known().ClusterID)
		if err != nil {
			return nil, err
		}
		return object, object.Check(ctx)
	}
}
