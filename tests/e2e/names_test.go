package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
)

// atOnce makes n calls at the same time, and returns the errors of those that failed.
func atOnce(n int, call func(i int) error) (failures []error) {
	results := make(chan error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { results <- call(i) })
	}
	calls.Wait()
	for range n {
		if err := <-results; err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}

func TestNoHostGetsAnothersNameOrAddress(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdAndAPI)
	a, b := cluster.Servers[0], cluster.Add(t, harness.EtcdOnly)
	b.Flags = []string{"--tls-san", "api.example,192.0.2.200,*.lb.example"}
	b.Start(t)
	_, token := a.ReadToken(t, harness.FileAgentToken)
	enrol := func(j harness.Joiner) error { return j.Enrol(t.Context(), a, token) }
	refused := func(t *testing.T, err error, pattern string) {
		t.Helper()
		require.Regexp(t, "^409 .*"+pattern, fmt.Sprint(err))
	}
	addNode := func(t *testing.T, name, ip string) {
		_, err := a.Kube(t).CoreV1().Nodes().Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ip}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	worker := harness.NewJoiner("worker", "192.0.2.1")
	require.NoError(t, enrol(worker))
	addNode(t, worker.Node, worker.IPs[0])
	refusesSANsOfB := func(t *testing.T) {
		refused(t, enrol(harness.NewJoiner("api.example", "192.0.2.2")), "of a server")
		refused(t, enrol(harness.NewJoiner("one.lb.example", "192.0.2.3")), "of a server")
		refused(t, enrol(harness.NewJoiner("other", "192.0.2.4", "192.0.2.200")), "of a server")
	}

	t.Run("no agent gets another server's SAN", refusesSANsOfB)
	t.Run("nor another agent's address, at first or at a renewal", func(t *testing.T) {
		refused(t, enrol(harness.NewJoiner("twin", "192.0.2.1")), "agent worker")
		mover := harness.NewJoiner("mover", "192.0.2.5")
		require.NoError(t, enrol(mover))
		for _, ip := range []string{"192.0.2.1", "192.0.2.200"} {
			mover.IPs = []string{ip}
			refused(t, mover.Renew(t.Context(), a), ip)
		}
		mover.IPs = []string{"192.0.2.6"}
		require.NoError(t, mover.Renew(t.Context(), b))
		refused(t, enrol(harness.NewJoiner("follower", "192.0.2.6")), "agent mover")
		require.NoError(t, enrol(harness.NewJoiner("follower", "192.0.2.5")))
	})
	t.Run("of agents that race for an address, one gets it", func(t *testing.T) {
		failures := atOnce(8, func(i int) error {
			return harness.NewJoiner(fmt.Sprint("racer-", i), "192.0.2.7").Enrol(t.Context(), cluster.Servers[i%2], token)
		})
		require.Len(t, failures, 7)
		for _, err := range failures {
			refused(t, err, "agent racer-")
		}
	})
	t.Run("what older servers did not record counts too", func(t *testing.T) {
		a.PutKey(t, "/quorate/node-passwords/elder", `{"digest": "00", "since": "2020-01-01T00:00:00Z"}`)
		addNode(t, "elder", "192.0.2.8")
		harness.Eventually(t, "the Node's address is taken", func(ctx context.Context) error {
			_, reply, err := a.Post(ctx, "/v1/agent/check", token, `{"node": "n", "password": "sixteen characters", "ips": ["192.0.2.8"]}`)
			return harness.Expect(strings.Contains(reply, "agent elder"), "%s %v", reply, err)
		})
	})
	t.Run("an agent that never made its Node holds nothing for long", func(t *testing.T) {
		a.PutKey(t, "/quorate/node-passwords/ghost", `{"digest": "00", "since": "2020-01-01T00:00:00Z", "ips": ["192.0.2.9"]}`)
		require.NoError(t, enrol(harness.NewJoiner("heir", "192.0.2.9")))
		require.Empty(t, a.GetKey(t, "/quorate/node-passwords/ghost"))
	})

	c := cluster.Add(t, harness.EtcdOnly)
	harness.Step(t, "no server joins under an agent's name or address", func(t *testing.T) {
		status, reply, err := a.Post(t.Context(), "/v1/admit", cluster.Token, `{"node": "worker", "id": "of an older server"}`)
		refused(t, fmt.Errorf("%d %s %w", status, reply, err), "belongs to an agent")
		status, reply, err = a.Post(t.Context(), "/v1/admit", cluster.Token, `{"node": "elderly", "id": "of an older server"}`)
		refused(t, fmt.Errorf("%d %s %w", status, reply, err), "server elderly .*upgrade to release 481f58b")
		c.Flags = []string{"--tls-san", "192.0.2.1"}
		harness.RequireRefused(t, c, "agent worker", "--tls-san")
		c.Name, c.Flags = worker.Node, nil
		harness.RequireRefused(t, c, "belongs to an agent", "kubectl delete node worker")
	})
	harness.Step(t, "a server that is off keeps its names, also across a reset", func(t *testing.T) {
		b.Kill(t)
		a.Kill(t)
		require.Zero(t, a.RunWith(t, "--cluster-reset").Code)
		a.Start(t)
		refusesSANsOfB(t)
	})
	harness.Step(t, "deleting its Node frees them, and it does not come back under an agent's name", func(t *testing.T) {
		a.DeleteNode(t, b.Name)
		require.NoError(t, enrol(harness.NewJoiner(b.Name, "192.0.2.200")))
		addNode(t, b.Name, "192.0.2.200")
		result := b.RunToExit(t)
		require.NotZero(t, result.Code)
		require.Contains(t, result.Stderr, "belongs to an agent")
		harness.WaitVoters(t, a)
		require.NoError(t, a.NodeIs(t, b.Name, harness.Lacks(harness.LabelEtcd, harness.Finalizer))(t.Context()))
	})
	harness.Step(t, "a member starts although an agent has its new SAN", func(t *testing.T) {
		a.Flags = []string{"--tls-san", "192.0.2.1"}
		a.Role = harness.EtcdOnly
		a.Restart(t)
		a.WaitLog(t, "agent worker")
		refused(t, worker.Renew(t.Context(), a), "of a server")
	})
}
