package etcd

import (
	"context"
	"io"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
)

// Dial returns a client of the etcd port of the server that owns dir.
func Dial(dir datadir.Dir) (*clientv3.Client, error) {
	endpoints, err := dir.Endpoints()
	if err != nil {
		return nil, err
	}
	tlsConfig, err := pki.ClientTLS(dir.CA(datadir.EtcdServerCA).Cert, dir.Leaf(datadir.EtcdClient))
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientv3.Config{Endpoints: []string{endpoints.Etcd}, TLS: tlsConfig, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithNoProxy()}})
}

// OpenSnapshot streams a member's database, followed by its SHA-256.
func OpenSnapshot(ctx context.Context, client *clientv3.Client) (io.ReadCloser, error) {
	stream, err := client.SnapshotWithVersion(ctx)
	if err != nil {
		return nil, err
	}
	return stream.Snapshot, nil
}
