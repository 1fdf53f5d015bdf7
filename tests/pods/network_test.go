package pods

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func TestHostGatewayOverIPv6(t *testing.T) {
	t.Parallel()
	n, app := lab.NewNetwork(t, true), buildImage(t)
	n.Flags = []string{"--flannel-backend", "host-gw"}
	a, b := n.Add(t, harness.Full), n.Add(t, harness.EtcdOnly)
	for _, s := range n.Servers {
		app.place(t, s)
		s.Pods = s == a
		s.Start(t)
	}
	// A server that ran no Pods takes them once it has a kubelet.
	a.WaitNode(t, b.Name, harness.IsReady)
	b.Pods = true
	b.Restart(t)
	harness.WriteFile(t, a.Path("server/manifests/web.yaml"), deployment(2))
	web := waitRunning(t, a, "app=web", 2)
	requireReachEachOther(t, a, web["a"], web["b"])
	harness.Eventually(t, "a Service answers to its name", fetches(a, web["b"], "http://web.default.svc.cluster.local", "hello from web-"))
	a.Apply(t, `apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec: {podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}]}]}`)
	harness.Eventually(t, "a policy closes a Pod", a.Exits(1, []string{"kubectl", "exec", web["a"].Name, "--", "/app", "http://[" + web["b"].Status.PodIP + "]:8080"}, "deadline exceeded"))
	a.Quorate(t, "kubectl", "label", "pod", web["a"].Name, "role=friend")
	requireReachEachOther(t, a, web["a"], web["b"])
	routes, err := a.Shell(t.Context(), "ip -6 route")
	require.NoError(t, err)
	require.Contains(t, routes.Stdout, "via "+b.IP.String()+" dev eth0")
}

func TestHostThatLacksSomething(t *testing.T) {
	t.Parallel()
	a := lab.NewNetwork(t, false).Add(t, harness.EtcdAndAPI)
	a.Pods = true
	enter := a.Enter

	a.Enter = slices.Concat(enter, []string{"setpriv", "--bounding-set", "-net_admin", "--"})
	harness.RequireRefused(t, a, "CAP_NET_ADMIN", "check-config", "--disable-agent")
	require.NoError(t, a.Exits(1, []string{"check-config"}, "CAP_NET_ADMIN", "missing")(t.Context()))

	// A PATH with mount and nothing else.
	bin := t.TempDir()
	lab.Run(t, `ln -s "$(command -v mount)" "$(command -v umount)" "$1"`, bin)
	a.Enter = slices.Concat(enter, []string{"env", "PATH=" + bin})
	harness.RequireRefused(t, a, "nft .install the package nftables")

	withoutNFT := a.Enter
	a.Enter = enter
	shell(t, a, "echo 0 >/proc/sys/kernel/panic && mv /etc/hosts /etc/hosts.away")
	a.Flags = []string{"--protect-kernel-defaults"}
	harness.RequireRefused(t, a, "sysctl -w kernel.panic=10", "/etc/hosts .create it")
	shell(t, a, "mv /etc/hosts.away /etc/hosts")

	a.Enter, a.Flags = withoutNFT, []string{"--flannel-backend", "none", "--disable-kube-proxy"}
	a.Start(t)
	a.WaitNode(t, a.Name, harness.HasCondition(string(corev1.NodeReady), corev1.ConditionFalse, "KubeletNotReady"))
	a.WaitChild(t, harness.Kubelet)
	for _, child := range a.Children() {
		require.NotContains(t, []string{"flanneld", "kube-proxy"}, child.Name)
	}
}

func TestLearnerOnASlowLinkIsNotEvicted(t *testing.T) {
	t.Parallel()
	n := lab.NewNetwork(t, false)
	// A short log makes the leader send its database.
	n.Flags = []string{"--etcd-arg=snapshot-count=10", "--etcd-arg=snapshot-catchup-entries=200"}
	a, b := n.Add(t, harness.EtcdOnly), n.Add(t, harness.EtcdOnly)
	a.Start(t)
	etcd, value := a.Etcd(t), make([]byte, 16<<10)
	for i := range 320 {
		_, _ = rand.Read(value)
		_, err := etcd.Put(t.Context(), fmt.Sprint("key/", i), string(value))
		require.NoError(t, err)
	}
	for range 250 {
		_, err := etcd.Put(t.Context(), "small", "")
		require.NoError(t, err)
	}
	n.Throttle(t, b, "1mbit")
	began := time.Now()
	b.Start(t)
	require.Greater(t, time.Since(began), 45*time.Second, "the link must be slow enough to outlast the limit for a stall")
	require.Len(t, harness.Grep(a.Log(), "step done: add"), 1, "its first learner must be the one that votes")
}
