package recovery

import (
	"cmp"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/kube/controlplane"
)

// rewrite changes a scratch database, and returns the result in a file that holds no trace of what was deleted.
func rewrite(path, scratch string, change func(*offline.DB) error) (_ *datadir.Scratch, revision int64, err error) {
	db, err := offline.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer db.Close()
	if err := change(db); err != nil {
		return nil, 0, err
	}
	file, err := datadir.NewScratch(scratch)
	if err != nil {
		return nil, 0, err
	}
	defer file.CloseOn(&err)
	return file, db.Revision(), db.WriteTo(file.Path())
}

// withSecrets is rewrite for a change that ends in putting other secrets into the database.
func (h *host) withSecrets(from database, sealed cluster.Sealed, first func(*offline.DB) error) (*datadir.Scratch, int64, error) {
	bootstrap, err := sealed.Seal()
	if err != nil {
		return nil, 0, err
	}
	return rewrite(from.path, h.scratch(), func(db *offline.DB) error {
		if err := cmp.Or(first(db), db.Delete([]string{string(cluster.BootstrapRecord)})); err != nil {
			return err
		}
		return cluster.BootstrapRecord.Create(db, bootstrap)
	})
}

// forgetHosts deletes the source's servers from a database, and the keys that also picks.
func forgetHosts(db *offline.DB, also func(key string) bool) error {
	source, err := cluster.RosterIn(db)
	if err != nil {
		return err
	}
	const leases = "/registry/leases/kube-system/"
	named := []string{leases + controlplane.ControllerManager, leases + controlplane.Scheduler}
	for _, e := range source.Servers {
		named = append(named, "/registry/minions/"+e.Node, "/registry/leases/kube-node-lease/"+e.Node, leases+e.Member)
	}
	var gone []string
	err = db.Each(func(kv *mvccpb.KeyValue) error {
		key := string(kv.Key)
		if slices.Contains(named, key) || registry.IsServerKey(key) || also(key) ||
			strings.HasPrefix(key, offline.EndpointsPrefix) || strings.HasPrefix(key, leases+"apiserver-") {
			gone = append(gone, key)
		}
		return nil
	})
	return cmp.Or(err, db.Delete(gone))
}
