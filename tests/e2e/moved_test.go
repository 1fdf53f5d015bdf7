package e2e

import (
	"context"
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/tests/harness"
)

// moveAll stops servers, and gives them these addresses. All but the first get it as --server.
func moveAll(t *testing.T, servers []*harness.Server, addresses ...netip.Addr) {
	t.Helper()
	for i, s := range servers {
		if s.Running() {
			s.Kill(t)
		}
		s.IP, s.ClusterInit, s.Join = addresses[i], false, ""
		if i > 0 {
			s.Join = servers[0].URL(harness.ServerPort)
		}
	}
}

func startAll(t *testing.T, servers ...*harness.Server) {
	t.Helper()
	for _, s := range servers {
		s.Launch(t)
	}
	for _, s := range servers {
		s.WaitReady(t)
	}
}

// waitListedAtTheirAddresses asks each server for its own copy of the member list.
func waitListedAtTheirAddresses(t *testing.T, servers ...*harness.Server) {
	t.Helper()
	for _, s := range servers {
		harness.Eventually(t, s.Name+" lists the new addresses", func(ctx context.Context) error {
			list, err := harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.MemberListResponse, error) {
				return c.MemberList(ctx)
			})
			if err != nil {
				return err
			}
			listed := map[string]string{}
			for _, m := range list.Members {
				listed[harness.Member{Name: m.Name}.Node()] = m.PeerURLs[0]
			}
			for _, other := range servers {
				if listed[other.Name] != other.URL(harness.PeerPort) {
					return harness.Expect(false, "%v", listed)
				}
			}
			return nil
		})
	}
}

func TestAllServersStartAtNewAddresses(t *testing.T) {
	t.Parallel()
	cluster := startSmall(t)
	a, b, c := cluster.Three()
	members := harness.WaitVoters(t, a, b, c)
	requireSameCluster := func(t *testing.T, writes harness.Writes) {
		t.Helper()
		waitListedAtTheirAddresses(t, a, b, c)
		harness.Eventually(t, "all is well", c.Exits(0, status, "can take 1 failure", "epoch 0"))
		require.NoError(t, a.Lists(members)(t.Context()))
		a.RequireStored(t, writes...)
		a.WaitNode(t, b.Name, harness.Describes(b, b.Member(t)))
	}
	for _, step := range []struct {
		name      string
		addresses func() []netip.Addr
		late      *harness.Server
	}{
		{name: "all are new", addresses: func() []netip.Addr { return []netip.Addr{cluster.NextIP(), cluster.NextIP(), cluster.NextIP()} }},
		{name: "each has another's", addresses: func() []netip.Addr { return []netip.Addr{b.IP, c.IP, a.IP} }},
		{name: "one comes late, and another has its old one", late: c, addresses: func() []netip.Addr { return []netip.Addr{cluster.NextIP(), c.IP, cluster.NextIP()} }},
	} {
		harness.Step(t, step.name, func(t *testing.T) {
			writer := a.StartWriter(t, 50)
			writer.WaitMore(t, 20)
			moveAll(t, cluster.Servers, step.addresses()...)
			writes := writer.Stop()
			if startAll(t, cluster.Except(step.late)...); step.late != nil {
				waitListedAtTheirAddresses(t, a, b)
				step.late.Start(t)
			}
			requireSameCluster(t, writes)
		})
	}

	harness.Step(t, "one has kept its address, and no --server leads anywhere", func(t *testing.T) {
		write := harness.Put(a.Kube(t))
		moveAll(t, cluster.Servers, cluster.NextIP(), cluster.NextIP(), c.IP)
		b.Join, c.Join = "", ""
		startAll(t, a, b, c)
		requireSameCluster(t, harness.Writes{write})
	})
}

func TestAServerWithoutAMemberBringsTheOthersTogether(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.NoEtcd)
	a, b, c := cluster.Three()
	write := harness.Put(c.Kube(t))
	moveAll(t, cluster.Servers, cluster.NextIP(), cluster.NextIP(), c.IP)
	b.Join, c.Join = "", ""
	startAll(t, a, b, c)
	waitListedAtTheirAddresses(t, a, b)
	c.RequireStored(t, write)
}

func TestCopiesOfAMajorityDoNotGoOnAtNewAddresses(t *testing.T) {
	t.Parallel()
	s3, cluster := harness.StartS3(t), harness.New(t)
	cluster.Flags = append(s3.Flags("cluster"), "--etcd-snapshot-delta-period=200ms")
	cluster.Grow(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := cluster.Three()
	var copies []*harness.Server
	for _, s := range []*harness.Server{a, b} {
		s.Kill(t)
	}
	for _, s := range []*harness.Server{a, b} {
		copied := cluster.Add(t, harness.EtcdOnly)
		copied.Name = s.Name
		require.NoError(t, os.Remove(s.Path("server/run/etcd.sock")))
		require.NoError(t, os.Remove(s.Path("server/run/metrics.sock")))
		require.NoError(t, os.CopyFS(copied.DataDir, os.DirFS(s.DataDir)))
		copies = append(copies, copied)
	}
	copies[0].Join, copies[1].Join = "", copies[0].URL(harness.ServerPort)
	startAll(t, a, b)

	harness.Step(t, "while the originals answer", func(t *testing.T) {
		a.PutKey(t, "key", "later")
		for _, copied := range copies {
			require.Contains(t, copied.RunToExit(t).Stderr, "is a copy of that server's")
		}
	})

	harness.Step(t, "while the bucket has later writes", func(t *testing.T) {
		var revision int64
		for range 50 {
			revision = a.PutKey(t, "key", "later")
		}
		a.WaitBackedUp(t, "s3://", revision)
		for _, s := range []*harness.Server{a, b, c} {
			s.Kill(t)
		}
		for _, copied := range copies {
			copied.Launch(t)
		}
		for _, copied := range copies {
			takesNoWrite(t, copied, "goes further than")
		}
	})

	harness.Step(t, "the originals pass the same check", func(t *testing.T) {
		for _, copied := range copies {
			copied.Kill(t)
		}
		moveAll(t, []*harness.Server{a, b, c}, cluster.NextIP(), cluster.NextIP(), cluster.NextIP())
		startAll(t, a, b, c)
		require.Equal(t, "later", c.GetKey(t, "key"))
	})
}
