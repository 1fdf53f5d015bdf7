// Package etcdtest gives unit tests a real etcd member inside their own process.
package etcdtest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
)

// Start returns a client of a cluster of one that listens nowhere, and stops when the test ends.
func Start(t testing.TB) *clientv3.Client {
	t.Helper()
	cfg := embed.NewConfig()
	cfg.Dir, cfg.ListenPeerUrls, cfg.ListenClientUrls = t.TempDir(), nil, nil
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.UnsafeNoFsync, cfg.TickMs, cfg.ElectionMs = true, 10, 100
	member, err := embed.StartEtcd(cfg)
	require.NoError(t, err)
	t.Cleanup(member.Close)
	select {
	case <-member.Server.ReadyNotify():
	case <-time.After(time.Minute):
		t.Fatal("etcd has not become ready")
	}
	client := v3client.New(member.Server)
	t.Cleanup(func() { _ = client.Close() })
	return client
}
