package historyapi

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"quorate.dev/quorate/pkg/base/datadir"
)

// A member is a cluster of one that has no peer port.
type member struct {
	*embed.Etcd
	client *clientv3.Client
	url    string
}

// startEtcd runs etcd on a database that has no name. Its folder holds only a link to that and an empty log,
// and is deleted as soon as etcd has them open.
func startEtcd(ctx context.Context, database *datadir.Scratch, keys *credentials) (*member, error) {
	if err := forgetCluster(database.Path()); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "quorate-history-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	snap := filepath.Join(dir, "member", "snap")
	if err := cmp.Or(os.MkdirAll(snap, 0o700), os.Symlink(database.Path(), filepath.Join(snap, "db"))); err != nil {
		return nil, err
	}

	cfg := embed.NewConfig()
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.Dir, cfg.UnsafeNoFsync, cfg.QuotaBackendBytes, cfg.EnableGRPCGateway = dir, true, -1, false
	// Nothing may go back to the folder, to write a raft snapshot or to purge old files.
	cfg.SnapshotCount, cfg.MaxSnapFiles, cfg.MaxWalFiles = math.MaxInt64, 0, 0
	cfg.TickMs, cfg.ElectionMs = 10, 100
	cfg.ListenPeerUrls, cfg.ListenClientUrls = nil, []url.URL{{Scheme: "https", Host: loopback + ":0"}}
	cfg.ClientTLSInfo = transport.TLSInfo{
		CertFile: keys.file(keys.etcd.Cert), KeyFile: keys.file(keys.etcd.Key),
		TrustedCAFile: keys.file(keys.CAs[datadir.EtcdServerCA].Cert), ClientCertAuth: true,
	}
	if keys.err != nil {
		return nil, keys.err
	}
	e, err := embed.StartEtcd(cfg)
	if err != nil {
		return nil, err
	}
	select {
	case <-e.Server.ReadyNotify():
		return &member{e, v3client.New(e.Server), "https://" + e.Clients[0].Addr().String()}, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(startTimeout):
		err = errors.New("it has not become ready")
	}
	e.Close()
	return nil, err
}

// forgetCluster takes the members and the position in their log out of a database, so that etcd founds a cluster on it.
func forgetCluster(path string) error {
	db := backend.NewDefaultBackend(zap.NewNop(), path, func(c *backend.BackendConfig) { c.UnsafeNoFsync = true })
	// etcd skips the entries up to that position, and refuses to set it to zero.
	tx := db.BatchTx()
	tx.LockOutsideApply()
	tx.UnsafeDelete(schema.Meta, schema.MetaConsistentIndexKeyName)
	tx.Unlock()
	return errors.Join(schema.NewMembershipBackend(zap.NewNop(), db).TrimMembershipFromBackend(), db.Close())
}

func (m *member) close() {
	_ = m.client.Close()
	m.Close()
}
