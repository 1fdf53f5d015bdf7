// Package cluster is a server's connection to the rest of its cluster: who the
// members and servers are, which of them answer, and the records they share in etcd.
//
// It works the same whether or not this server has a member.
package cluster

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/pki"
)

// requestTimeout bounds one read or write of a record.
const requestTimeout = 3 * time.Second

// Cluster is one server's view of its cluster, and its means of reaching it.
type Cluster struct {
	// Local is this server's member while one runs, and otherwise nil.
	Local watched.Value[*etcd.Member]
	// Seen is the latest that Track has learned.
	Seen watched.Value[Observed]

	// Etcd reaches a voter through Proxy, which listens at SocketURL.
	Etcd      *clientv3.Client
	Proxy     *proxy.Etcd
	SocketURL string
	Pool      *etcd.Pool
	API       *serverapi.Client

	// Rivals lists the servers of other clusters with the same keys.
	Rivals watched.Value[[]string]
	// Checked is set once the peers have been asked for a higher epoch.
	Checked watched.Value[bool]

	// Records is a copy of quorate's records in etcd, which may be behind. Track keeps it.
	Records watched.Value[mirror.Copy]

	// sighted holds, as keys, the URLs at which other servers have shown up since a roster was last asked for.
	sighted sync.Map

	// remembering guards memory, and is held while known and the files are brought up to date with it.
	remembering sync.Mutex
	memory      epoch.Memory
	known       watched.Value[model.Roster]
	store       state.Store

	epochNews watched.Trigger
	// anyCluster is API for the one question that is put to other clusters too.
	anyCluster *serverapi.Client
	trouble    logging.Once

	joinURL   string
	upstreams watched.Value[[]proxy.Upstream]
	wake      watched.Trigger
	server    *grpc.Server
}

// Connect starts the etcd proxy for the server that owns dir. joinURL, if set,
// is one more server to ask when the remembered ones do not answer.
func Connect(dir datadir.Dir, joinURL string) (*Cluster, error) {
	store := state.Open(dir)
	remembered, peersErr := store.Peers()
	epochs, err := store.Epochs()
	if err = cmp.Or(peersErr, err); err != nil {
		return nil, err
	}
	c := &Cluster{
		joinURL: joinURL, wake: watched.NewTrigger(), epochNews: watched.NewTrigger(),
		store: store, memory: epoch.NewMemory(remembered, epochs),
	}
	c.known.Set(remembered)
	c.Seen.Set(Observed{Roster: remembered})

	tlsConfig, err := pki.ClientTLS(dir.CA(datadir.EtcdServerCA).Cert, dir.Leaf(datadir.EtcdClient))
	if err != nil {
		return nil, err
	}
	c.Pool = etcd.NewPool(tlsConfig)
	if c.anyCluster, err = serverapi.NewClient(dir); err != nil {
		return nil, err
	}
	c.API = c.anyCluster.Within(func() quorum.ID { return c.Known().ClusterID })

	socket, err := proxy.ListenSocket(dir.EtcdSocket())
	if err != nil {
		return nil, fmt.Errorf("start the etcd proxy: %w", err)
	}
	c.Proxy = &proxy.Etcd{Upstreams: &c.upstreams, Stale: c.Refresh}
	c.SocketURL, c.server = socket.URL, c.Proxy.NewServer()
	go func() { _ = c.server.Serve(socket) }() // returns once Close stops it

	c.Etcd, err = clientv3.New(clientv3.Config{Endpoints: []string{socket.URL}, Logger: zap.NewNop()})
	if err != nil {
		c.server.Stop()
		return nil, err
	}
	return c, nil
}

// Refresh asks Track to look again now.
func (c *Cluster) Refresh() { c.wake.Fire() }

// Close stops the proxy and drops all connections.
func (c *Cluster) Close() {
	_ = c.Etcd.Close()
	c.server.Stop()
	c.Pool.Keep(nil)
	c.API.Close()
}
