//go:build bench

package bench

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// TestAddonsMemory compares idle servers that run Pods, with all add-ons and with none.
func TestAddonsMemory(t *testing.T) {
	figures := map[bool]*samples{true: {unit: "MiB"}, false: {unit: "MiB"}}
	for trial := range 2 * countOr(3) {
		on := trial%2 == 0
		harness.Step(t, fmt.Sprint("on=", on), func(t *testing.T) {
			s := lab.NewNetwork(t, false).Add(t, harness.Full)
			if s.Pods = true; !on {
				s.Flags = []string{"--disable", "helm-controller,local-storage,metrics-server,network-policy,servicelb"}
			}
			s.Start(t)
			s.WaitNode(t, s.Name, harness.IsReady)
			time.Sleep(2 * idleTime)
			figures[on].add(memory("Pss", family(s.PID())...))
		})
	}
	compare(t, "An idle server's memory with all add-ons, against none", figures[true], figures[false], 1.1)
}

// TestAddonsPolicies has every policy select one real Pod, so that all are in its node's table. The other Pods are only objects.
func TestAddonsPolicies(t *testing.T) {
	const image, podsEach = "localhost/test/app:1", 5
	n := lab.NewNetwork(t, false)
	s := n.Add(t, harness.Full)
	app, _ := lab.App(t, runtime.GOARCH)
	harness.WriteFile(t, s.Path("agent/images/app.tar.gz"), lab.Archive(t, image, app))
	s.Pods = true
	s.Start(t)
	harness.Eventually(t, "Pods can be made", s.Shows("serviceaccount/default", "{.metadata.name}"))
	s.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: far}}
---
{apiVersion: v1, kind: Pod, metadata: {name: target, labels: {app: target}}, spec: {nodeName: %s, containers: [{name: c, image: %q}]}}`, s.Name, image))
	harness.Eventually(t, "the Pod runs", s.Shows("pod/target", "{.status.phase}", "Running"))
	target := netip.AddrPortFrom(netip.MustParseAddr(s.Quorate(t, "kubectl", "get", "pod/target", "-o", "jsonpath={.status.podIP}")), 8080)
	lab.Run(t, `ip route add "$1" via "$2"`, target.Addr().String(), s.IP.String())
	kube := s.Kube(t)
	policies := kube.NetworkingV1().NetworkPolicies("default")
	add := func(ctx context.Context, i int) error {
		group := map[string]string{"group": strconv.Itoa(i)}
		for j := range podsEach {
			pod, err := kube.CoreV1().Pods("default").Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "far-", Labels: group}, Spec: corev1.PodSpec{
				NodeName: "far", Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, Containers: []corev1.Container{{Name: "c", Image: image}},
			}}, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			patch := fmt.Appendf(nil, `{"status": {"podIPs": [{"ip": "10.99.%d.%d"}]}}`, j, i)
			if _, err := kube.CoreV1().Pods("default").Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
				return err
			}
		}
		_, err := policies.Create(ctx, &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("p", i)}, Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"app": "target"}},
			Ingress: []networkingv1.NetworkPolicyIngressRule{{
				From:  []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{MatchLabels: group}}},
				Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt(8080 - i))}},
			}},
		}}, metav1.CreateOptions{})
		return err
	}
	admit := func(cidr string) {
		patch := fmt.Appendf(nil, `[{"op": "add", "path": "/spec/ingress/0/from/1", "value": {"ipBlock": {"cidr": %q}}}]`, cidr)
		if cidr == "" {
			patch = []byte(`[{"op": "remove", "path": "/spec/ingress/0/from/1"}]`)
		}
		_, err := policies.Patch(t.Context(), "p0", types.JSONPatchType, patch, metav1.PatchOptions{})
		require.NoError(t, err)
	}
	connects := func(within time.Duration) error {
		conn, err := net.DialTimeout("tcp", target.String(), within)
		if err == nil {
			_, err = conn.(*net.TCPConn).SetLinger(0), conn.Close()
		}
		return err
	}

	var handshakes []*samples
	made := 0
	for _, size := range []int{20, 200} {
		var adding errgroup.Group
		for adding.SetLimit(8); made < size; made++ {
			i := made
			adding.Go(func() error { return add(t.Context(), i) })
		}
		require.NoError(t, adding.Wait())
		time.Sleep(idleTime)
		var change, bare samples
		handshake := &samples{unit: "µs"}
		for range manyTrials {
			harness.Eventually(t, "the Pod is closed", func(context.Context) error { return harness.Expect(connects(200*time.Millisecond) != nil, "open") })
			start := time.Now()
			for admit(n.IP.String() + "/32"); connects(2*time.Millisecond) != nil; {
				require.Less(t, time.Since(start), time.Minute)
			}
			change.addTime(time.Since(start))
			bare.addTime(bareNFT(t, s))
			start = time.Now()
			for range 1000 {
				require.NoError(t, connects(3*time.Second))
			}
			handshake.add(float64(time.Since(start).Milliseconds()))
			admit("")
		}
		compare(t, fmt.Sprintf("A change in force, with %d Pods and %d policies, against `nft -f`", podsEach*size, size), &change, &bare, 10)
		handshakes = append(handshakes, handshake)
	}
	compare(t, "A new connection with 200 policies, against 20", handshakes[1], handshakes[0], 1.1)
}

// bareNFT times the replacement of a host's table by itself, in an empty network namespace.
func bareNFT(t *testing.T, s *harness.Server) time.Duration {
	r, err := s.Shell(t.Context(), `set -e
		{ echo 'add table inet quorate-policy; delete table inet quorate-policy'; nft list table inet quorate-policy; } >"$file"
		unshare -n bash -ec 'nft -f "$file"; began=$EPOCHREALTIME; nft -f "$file"; echo "$((${EPOCHREALTIME/./} - ${began/./}))us"'`, "file="+t.TempDir()+"/table.nft")
	require.NoError(t, err)
	took, err := time.ParseDuration(strings.TrimSpace(r.Stdout))
	require.NoError(t, err, r.Stderr)
	return took
}
