package release

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

const (
	snapshots = "server/db/snapshots"
	pin       = "a-value-that-must-stay-secret"
)

func TestUpgradeFromTheLastRelease(t *testing.T) {
	t.Parallel()
	released, cluster := releasedBinary(t), harness.New(t)
	cluster.Flags = []string{"--etcd-snapshot-delta-period=200ms"}
	a, b, c := cluster.Add(t, harness.EtcdAndAPI), cluster.Add(t, harness.EtcdAndAPI), cluster.Add(t, harness.EtcdOnly)
	current := a.Binary
	for _, s := range cluster.Servers {
		s.Binary = released
		s.Start(t)
	}
	harness.Eventually(t, "the cluster is complete", a.SpecIsMet(t))
	a.WaitNode(t, c.Name, harness.Describes(c, c.Member(t)))
	a.CreateSecret(t, "till", pin)
	before := a.PutKey(t, "key", "written by the release")
	a.WaitBackedUp(t, "file://", before)

	var writes harness.Writes
	// underWrites asserts that no write through a server fails while others change.
	underWrites := func(name string, through *harness.Server, change func(t *testing.T)) {
		harness.Step(t, name, func(t *testing.T) {
			writer := through.StartWriter(t, 20)
			writer.WaitMore(t, 5)
			change(t)
			writer.WaitMore(t, 5)
			require.Empty(t, writer.Stop().Failed())
			writes = append(writes, writer.Stop()...)
		})
	}
	upgrade := func(t *testing.T, s *harness.Server) {
		harness.Eventually(t, s.Name+" may stop", s.Exits(0, []string{"member", "ok-to-stop", s.Name}))
		member := s.Member(t)
		s.Binary = current
		s.Restart(t)
		require.Equal(t, member, s.Member(t))
	}
	removeAndRejoin := func(t *testing.T, leader, s *harness.Server) {
		old := s.Member(t)
		a.SetRemove(t, s.Name, "true")
		a.WaitNode(t, s.Name, harness.ShowsRemoved(old))
		harness.RequireStaysOut(t, s)
		harness.Rejoin(t, a, s, old)
		require.Equal(t, leader, leaderOf(t, a))
	}

	a.MakeLeader(t)
	underWrites("a new server leaves and rejoins under an old leader", a, func(t *testing.T) {
		upgrade(t, c)
		removeAndRejoin(t, a, c)
	})
	c.MakeLeader(t)
	underWrites("an old server does under a new leader", a, func(t *testing.T) { removeAndRejoin(t, c, b) })
	underWrites("a token rotation reaches both", a, func(t *testing.T) {
		c.Quorate(t, "token", "rotate")
		want, _ := c.ReadToken(t, harness.FileToken)
		harness.Eventually(t, "a has the new token", func(context.Context) error {
			got, _ := a.ReadToken(t, harness.FileToken)
			return harness.Expect(got == want, "the old one")
		})
	})
	underWrites("the second is upgraded", a, func(t *testing.T) { upgrade(t, b) })
	harness.Eventually(t, "encryption waits for the last", b.Exits(0, []string{"status"}, "in the clear until a runs this release"))
	b.CreateSecret(t, "meanwhile", pin)
	require.Contains(t, a.GetKey(t, "/registry/secrets/default/meanwhile"), pin)
	underWrites("the last is upgraded", b, func(t *testing.T) { upgrade(t, a) })
	underWrites("Secrets are encrypted and erased", b, func(t *testing.T) {
		harness.Eventually(t, "they are rewritten", b.Exits(0, []string{"etcdctl", "get", "/registry/secrets/default/till"}, "k8s:enc:secretbox"))
		for _, s := range cluster.Servers {
			harness.Eventually(t, "status names the older backups", b.Exits(0, []string{"status"}, "older backups of server "+s.Name))
			require.Empty(t, harness.FilesWith(t, s.Path("server/db/etcd/member"), pin))
		}
		require.Equal(t, pin, a.ReadSecret(t, "meanwhile"))
	})
	a.RequireStored(t, writes...)
	harness.Eventually(t, "all is well", a.Exits(0, []string{"status"}, "helm-controller, local-storage, metrics-server, network-policy, servicelb"))

	harness.Step(t, "the release's backups restore, and so do those that span the upgrade", func(t *testing.T) {
		spans := a.WaitBackedUp(t, "file://", a.PutKey(t, "key", "written after the upgrade")).Spans
		require.Len(t, spans, 1)
		require.Contains(t, a.Quorate(t, "etcd-snapshot", "verify"), "Reached revision")
		for _, s := range []*harness.Server{c, b, a} {
			s.Stop(t)
		}
		a.Restore(t, a.Path(snapshots), "--cluster-reset-restore-to", fmt.Sprint(before))
		for _, s := range cluster.Servers {
			s.Start(t)
		}
		harness.WaitVoters(t, a, b, c)
		require.Equal(t, "written by the release", c.GetKey(t, "key"))
	})
}

func TestAnAddonOfTheLastReleaseCanBeDisabled(t *testing.T) {
	t.Parallel()
	a := harness.New(t).Add(t, harness.EtcdAndAPI)
	current, get := a.Binary, []string{"kubectl", "get", "-n", "kube-system", "deployment/coredns"}
	a.Binary = releasedBinary(t)
	a.Start(t)
	harness.Eventually(t, "it is deployed", a.Exits(0, get))
	a.Binary, a.Flags = current, []string{"--disable=coredns"}
	a.Restart(t)
	harness.Eventually(t, "it is gone", a.Exits(1, get, "NotFound"))
}

func releasedBinary(t *testing.T) string {
	t.Helper()
	path := os.Getenv("QUORATE_RELEASED_BIN")
	require.NotEmpty(t, path, "run this with `make release-check`")
	return path
}

func leaderOf(t *testing.T, via *harness.Server) *harness.Server {
	t.Helper()
	leader, err := via.Leader(t.Context())
	require.NoError(t, err)
	return leader
}
