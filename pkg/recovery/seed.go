package recovery

import (
	"io"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// Seed makes an empty data dir, which the caller has locked, that of the only server of a cluster from
// outside quorate. fill writes that cluster's keys, which are above the revision that it had reached.
func Seed(cfg *config.Server, server state.Server, sealed cluster.Sealed, reached int64, fill func(*offline.DB) error) error {
	dir := datadir.Dir(cfg.DataDir)
	h := &host{cfg: cfg, dir: dir, store: state.Open(dir), folder: etcd.Folder{Dir: dir}, out: io.Discard}
	empty, err := datadir.NewScratch(h.scratch())
	if err != nil {
		return err
	}
	defer empty.Close()
	if err := offline.Create(empty.Path(), reached); err != nil {
		return err
	}
	file, revision, err := h.withSecrets(database{path: empty.Path()}, sealed, fill)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := h.saveSecrets(sealed.Secrets); err != nil {
		return err
	}
	_, _, err = h.replaceMember(server, resetplan.History{}, database{file.Path(), revision})
	return err
}
