// Package hostbackups is how commands reach the backup stores of the server on their host.
package hostbackups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"time"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
)

// Stores is a host's stores.
type Stores struct {
	Dir      datadir.Dir
	Settings config.Backup
	// Writers has the zero Timeline on a host without a cluster.
	Writers []backup.Writer
}

// Open returns the stores of the server that owns dir. flags override its settings.
func Open(dir datadir.Dir, flags map[string][]string) (*Stores, error) {
	var recorded *config.Backup
	if settings, err := datadir.ReadJSON[config.Backup](dir.BackupSettings()); err == nil {
		recorded = &settings
	} else if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("cannot read data dir %s; run this as the user that runs the server, or give --data-dir", dir)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	settings, err := config.LoadBackup(string(dir), recorded, flags, config.ThisHost())
	if err != nil {
		return nil, err
	}
	var timeline backup.Timeline
	scratch := os.TempDir()
	own, _ := state.Open(dir).Read() // what is damaged reads as empty, which only costs detail here
	if fingerprint := identity.FingerprintIn(dir, state.Identities(dir)[0]); fingerprint != "" {
		timeline = backup.Timeline{Fingerprint: fingerprint, Epoch: own.Peers.Epoch, Cluster: own.Peers.ClusterID}
		scratch = dir.DB()
	}
	writers, err := backup.Writers(settings, timeline, own.Node, scratch)
	return &Stores{dir, settings, writers}, err
}

// RequireCluster refuses a host on which no server has run.
func (b *Stores) RequireCluster() error {
	_, err := operator.Open(b.Dir)
	return err
}

// Capture takes an image through this host's etcd port.
func (b *Stores) Capture(ctx context.Context) (backup.Image, error) {
	c, err := operator.Open(b.Dir)
	if err != nil {
		return backup.Image{}, err
	}
	// Dialling reads through a quorum, so the snapshot holds all that was acknowledged before.
	client, err := c.Dial(ctx)
	if err != nil {
		return backup.Image{}, err
	}
	defer func() { _ = client.Close() }()
	return backup.Capture(ctx, b.Dir.DB(), func(ctx context.Context) (io.ReadCloser, error) { return etcd.OpenSnapshot(ctx, client) })
}

// Announce tells the servers that are up that the stores have changed.
func (b *Stores) Announce(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if c, err := operator.Open(b.Dir); err == nil {
		_ = maps.Collect(serverapi.RescanBackups.CallAll(ctx, c.API, c.Known.URLs(""), serverapi.None{}))
	}
}
