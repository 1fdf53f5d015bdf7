package etcd

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/pki"
)

const testDeadline = time.Minute

var tuning, tuningErr = Tune(nil)

// rig runs real members in this process, on a loopback subnet of their own.
type rig struct {
	*testing.T
	issuer pki.Issuer
	tuning Tuning
	ip     netip.Addr
	pool   *Pool
}

func newRig(t *testing.T) *rig {
	require.NoError(t, tuningErr)
	authorities, err := pki.NewAuthorities(time.Now())
	require.NoError(t, err)
	return &rig{T: t, tuning: tuning, issuer: pki.Issuer{Authorities: authorities, Lifetime: time.Hour}, ip: netip.AddrFrom4([4]byte{127, byte(64 + rand.IntN(64)), byte(rand.IntN(256)), 0})}
}

func (r *rig) options(node string) Options {
	r.ip = r.ip.Next()
	dir := datadir.Dir(r.TempDir())
	require.NoError(r, r.issuer.Save(dir))
	for name, ca := range map[datadir.LeafName]datadir.CAName{datadir.EtcdServing: datadir.EtcdServerCA, datadir.EtcdPeer: datadir.EtcdPeerCA} {
		_, err := r.issuer.Ensure(pki.Leaf{CA: ca, User: node, Hosts: []string{r.ip.String()}, Client: true}, dir.Leaf(name), time.Now())
		require.NoError(r, err)
	}
	if r.pool == nil {
		config, err := pki.ClientTLS(dir.CA(datadir.EtcdServerCA).Cert, dir.Leaf(datadir.EtcdServing))
		require.NoError(r, err)
		r.pool = NewPool(config)
		r.Cleanup(func() { r.pool.Keep(nil) })
	}
	return Options{Tuning: r.tuning, Dir: dir, IP: r.ip, LocalIP: r.ip, Name: NewName(node), Current: func(quorum.ID) bool { return true }, Stopping: func() bool { return false }}
}

func (r *rig) until(what string, ok func() bool) {
	require.Eventually(r, ok, testDeadline, 10*time.Millisecond, what)
}

func (r *rig) start(o Options) *Member {
	m, err := Start(o)
	require.NoError(r, err)
	r.Cleanup(m.Close)
	r.until("the member is ready", m.IsReady)
	return m
}

// pair returns two voters, of which the first leads.
func (r *rig) pair() (*Member, *Member) {
	a := r.start(r.options("a"))
	return a, r.join(a, "b")
}

// join adds a voter to the cluster that a leads.
func (r *rig) join(a *Member, node string) *Member {
	o := r.options(node)
	r.until("etcd takes a learner", func() bool {
		return a.Change(r.Context(), quorum.Step{Action: quorum.AddLearner, Name: o.Name, PeerURL: PeerURL(o.IP)}) == nil
	})
	o.Join = a.Listed()
	_, named := o.Join.OfNode(node)
	require.True(r, named, "a learner has its name before it has run")
	b := r.start(o)
	r.until("the learner is promoted", func() bool {
		return a.Change(r.Context(), quorum.Step{Action: quorum.Promote, ID: b.ID()}) == nil
	})
	r.until("it knows", func() bool { return len(b.Listed().Voters()) == len(o.Join) })
	return b
}

func (r *rig) conn(m *Member) *grpc.ClientConn {
	conn, err := r.pool.Conn(quorum.Member{ID: m.ID(), PeerURL: m.PeerURL})
	require.NoError(r, err)
	return conn
}

// proxied returns a connection to a proxy that prefers the members in this order.
func (r *rig) proxied(members ...*Member) *grpc.ClientConn {
	var list []proxy.Upstream
	for _, m := range members {
		list = append(list, proxy.Upstream{Conn: r.conn(m), Fit: r.Context()})
	}
	return r.serve(&proxy.Etcd{}, list...)
}

// serve returns a connection to p, which uses these voters.
func (r *rig) serve(p *proxy.Etcd, list ...proxy.Upstream) *grpc.ClientConn {
	p.Upstreams, p.Stale = new(watched.Value[[]proxy.Upstream]), func() {}
	p.Upstreams.Set(list)
	socket, err := proxy.ListenSocket(r.TempDir() + "/a folder, oddly named/etcd.sock")
	require.NoError(r, err)
	server := p.NewServer()
	go func() { _ = server.Serve(socket) }()
	r.Cleanup(server.Stop)
	conn, err := grpc.NewClient(socket.URL, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestEveryWriteRunsOnceWhileAMemberIsDrainedAndRemoved(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	a, b := r.pair()
	kv := pb.NewKVClient(r.proxied(b, a))
	ctx, cancel := context.WithTimeout(t.Context(), testDeadline)
	defer cancel()

	var writers sync.WaitGroup
	stop, counts, errs := make(chan struct{}), make([]int64, 4), make([]error, 4)
	for i := range counts {
		writers.Go(func() {
			for errs[i] == nil && watched.Pause(ctx, 5*time.Millisecond, nil) && !watched.Closed(stop) {
				_, errs[i] = kv.Put(ctx, &pb.PutRequest{Key: fmt.Append(nil, i)})
				counts[i]++
			}
		})
	}
	remove := quorum.Step{Action: quorum.Remove, ID: b.ID()}
	require.ErrorIs(t, b.Change(ctx, remove), ErrDeclined, "only the leader makes changes")
	r.until("writes flow", func() bool { return b.Settled() > 50 })
	require.NoError(t, b.Drain(ctx, testDeadline))
	r.until("etcd takes the removal", func() bool { return a.Change(ctx, remove) == nil })
	r.until("the member stops", func() bool { return watched.Closed(b.Stopped()) })
	close(stop)
	writers.Wait()

	for i, count := range counts {
		require.NoError(t, errs[i])
		got, err := kv.Range(ctx, &pb.RangeRequest{Key: fmt.Append(nil, i)})
		require.NoError(t, err)
		require.Equal(t, count, got.Kvs[0].Version)
	}
}

func TestCallsIntoARemovedMemberFailAndDoNotCrash(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	a, b := r.pair()
	conn := r.conn(b)
	ctx, cancel := context.WithTimeout(t.Context(), testDeadline)
	defer cancel()
	_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte("k")})
	require.NoError(t, err)
	watch, err := pb.NewWatchClient(conn).Watch(ctx)
	require.NoError(t, err)

	r.until("etcd takes the removal", func() bool {
		return a.Change(ctx, quorum.Step{Action: quorum.Remove, ID: b.ID()}) == nil
	})
	maintenance := pb.NewMaintenanceClient(conn)
	r.until("the member has closed its database", func() bool {
		_, _ = maintenance.Status(ctx, &pb.StatusRequest{})
		return watched.Closed(b.server.StopNotify())
	})

	_, err = watch.Recv()
	require.ErrorIs(t, err, proxy.ErrElsewhere, "a watch must not go silent")
	_, err = maintenance.Status(ctx, &pb.StatusRequest{})
	require.ErrorIs(t, err, proxy.ErrElsewhere)
	_, err = pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("k"), Serializable: true})
	require.ErrorIs(t, err, proxy.ErrElsewhere)
	snapshot, err := maintenance.Snapshot(ctx, &pb.SnapshotRequest{})
	require.NoError(t, err)
	_, err = snapshot.Recv()
	require.ErrorIs(t, err, proxy.ErrElsewhere)
}
