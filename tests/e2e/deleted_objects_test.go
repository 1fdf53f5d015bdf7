package e2e

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestWhatQuorateOwnsComesBack(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	// No renewal falls within the test, so none can bring a Lease back.
	cluster.Flags = []string{
		"--etcd-member-heartbeat-interval=1h", "--etcd-snapshot-delta-period=1h", "--etcd-snapshot-schedule-cron=@every 24h",
		"--etcd-member-unknown-threshold=2000000h", "--etcd-member-notready-threshold=2000000h",
	}
	cluster.Grow(t, harness.EtcdAndAPI)
	a := cluster.Servers[0]
	members := harness.WaitVoters(t, a)
	kubectl := func(words string) []string { return strings.Fields("kubectl -n kube-system " + words) }

	harness.Step(t, "thresholds of centuries do not overflow", func(t *testing.T) {
		get := kubectl("get lease/" + members[0].Name + " -o jsonpath={.spec.leaseDurationSeconds}")
		harness.Eventually(t, "the Lease is as long as one can be", a.Exits(0, get, fmt.Sprint(math.MaxInt32)))
		harness.Eventually(t, "the member is Ready", a.EtcdClusterShows(t, "{.status.members[0].state}", "^Ready$"))
	})

	harness.Step(t, "EtcdCluster keeps its spec, and a standby stays one", func(t *testing.T) {
		scale(t, a, 1)
		harness.Eventually(t, "the size is on record", a.SpecIsMet(t))
		cluster.Add(t, harness.EtcdOnly).Start(t)
		digest := strings.Repeat("a", 64)
		a.Declare(t, `{"digests": {"amd64": "`+digest+`"}}`)
		for i, object := range []string{"etcdcluster/default", "crd/etcdclusters.quorate.dev"} {
			a.Quorate(t, kubectl("delete --wait=false "+object)...)
			harness.Eventually(t, "it is back, and the log says so", func(context.Context) error {
				lines := harness.Grep(a.Log(), "was deleted, and is back with its spec")
				return harness.Expect(len(lines) == i+1, "%q", lines)
			})
			harness.Eventually(t, "with its spec and a status", a.EtcdClusterShows(t,
				`{.spec.size} {.spec.digests.amd64} {.spec.paused} {.status.servers[*].role}`, "^1 "+digest+"  Voter Standby$"))
		}
		harness.Eventually(t, "an Event says so too", a.Exits(0, kubectl("get events -A"), "SpecRestored"))
		require.NoError(t, a.Lists(members)(t.Context()))
	})

	harness.Step(t, "Leases, policies, roles and CoreDNS", func(t *testing.T) {
		owned := "lease/etcd-full-snap lease/etcd-delta-snap lease/" + members[0].Name +
			" deployment/coredns service/kube-dns configmap/coredns serviceaccount/coredns"
		for _, kind := range []string{"clusterrole", "clusterrolebinding"} {
			owned += " " + kind + "/system:coredns " + kind + "/quorate:flannel"
		}
		for _, kind := range []string{"validatingadmissionpolicy", "validatingadmissionpolicybinding"} {
			owned += " " + kind + "/quorate-etcd-node-metadata " + kind + "/quorate-etcd-even-size"
		}
		// Three rounds of the deploy that comes each minute would not fit into one wait.
		allThere, deletions := a.Exits(0, kubectl("get "+owned)), 0
		harness.Eventually(t, "all are back for the third time", func(ctx context.Context) error {
			if err := allThere(ctx); err != nil || deletions == 3 {
				return err
			}
			a.Quorate(t, kubectl("delete --wait=false "+owned)...)
			deletions++
			return fmt.Errorf("deletion %d", deletions)
		})
	})
}
