package pods

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// mirroredImage is appImage by another name. A kubelet that has pulled it accepts it by that name alone.
const mirroredImage = "registry.example/team/app:1"

// startBalancer runs HAProxy beside the test, with the manual's configuration.
func startBalancer(t *testing.T, n *lab.Network, servers ...*harness.Server) (stop func()) {
	config := strings.Join(harness.Blocks(t, "nodes.md", "haproxy")["A load balancer in front"], "\n") + "\n"
	for i, s := range servers {
		config = strings.ReplaceAll(config, fmt.Sprint("192.0.2.", i+1), s.IP.String())
	}
	path := filepath.Join(n.Dir, "haproxy.cfg")
	harness.WriteFile(t, path, config)
	lab.Run(t, `haproxy -c -f "$1"`, path)
	haproxy := exec.Command("haproxy", "-db", "-f", path)
	require.NoError(t, haproxy.Start())
	stop = sync.OnceFunc(func() { _, _ = haproxy.Process.Kill(), haproxy.Wait() })
	t.Cleanup(stop)
	return stop
}

func TestThreeServersAndAnAgentRunPods(t *testing.T) {
	t.Parallel()
	n, app := lab.NewNetwork(t, false), buildImage(t)
	// Only two run the API, for the sake of small machines. c shows that a kubelet needs none of its own.
	a, b, c := n.Add(t, harness.Full), n.Add(t, harness.Full), n.Add(t, harness.EtcdOnly)
	d, stranger := n.Add(t, harness.Agent), n.Add(t, harness.Agent)
	stopBalancer := startBalancer(t, n, a, b, c)
	for _, s := range n.Servers {
		app.place(t, s)
		if s.Pods = true; s != a {
			s.Join = "https://" + n.IP.String() + ":9345"
		}
	}
	for _, s := range []*harness.Server{a, b, c} {
		s.Flags = []string{"--tls-san", n.IP.String()}
		s.Start(t)
	}
	d.Token, _ = a.ReadToken(t, harness.FileAgentToken)
	stranger.Token = d.Token
	registry, registries := app.serve(t, n, `p"a\ss`), filepath.Join(n.Dir, "registries.yaml")
	harness.WriteFile(t, registries, fmt.Sprintf("mirrors:\n  registry.example:\n    endpoint: [\"http://%[1]s\"]\nconfigs:\n  %[1]q:\n    auth: {username: me, password: 'p\"a\\ss'}\n", registry))
	harness.WriteFile(t, d.Path("agent/images/broken.tar"), "not an archive")
	d.Flags = []string{
		"--private-registry", registries, "--node-label", "example.com/tier=edge", "--node-taint", "example.com/edge=yes:NoSchedule",
		"--kubelet-arg", "max-pods=33", "--kube-proxy-arg", "healthz-bind-address=127.0.0.1:10333",
	}
	d.Start(t)
	harness.WriteFile(t, a.Path("server/manifests/web.yaml"), deployment(4))
	web := waitRunning(t, a, "app=web", 4)

	harness.Step(t, "Pods, Services and kubectl work", func(t *testing.T) {
		waitRunning(t, a, "k8s-app=kube-dns", 2)
		requireReachEachOther(t, a, web["d"], web["c"])
		harness.Eventually(t, "a Service answers to its name", fetches(b, web["d"], "http://web.default.svc.cluster.local", "hello from web-"))
		harness.Eventually(t, "the NodePort answers", answers("http://"+d.Addr(nodePort)))
		require.Equal(t, "serving as "+web["d"].Name+"\n", a.Quorate(t, "kubectl", "--server", "https://"+n.IP.String()+":6443", "logs", web["d"].Name))
		a.Background(t, "quorate", "kubectl", "port-forward", "--address", a.IP.String(), web["d"].Name, "8888:8080")
		harness.Eventually(t, "the forwarded port answers", answers("http://"+a.Addr(8888)))
		require.NoError(t, a.Exits(0, []string{"check-config"}, "nft")(t.Context()))
	})

	harness.Step(t, "an agent's settings take effect", func(t *testing.T) {
		a.WaitNode(t, d.Name, harness.HasLabel("example.com/tier", "edge"), harness.Lacks(harness.LabelEtcd, harness.Finalizer), func(node *corev1.Node) error {
			return harness.Expect(node.Status.Capacity.Pods().Value() == 33 && len(node.Spec.Taints) == 1, "%v %v", node.Status.Capacity, node.Spec.Taints)
		})
		require.Contains(t, fmt.Sprint(d.Listeners(t)), "127.0.0.1:10333")
		require.Len(t, harness.Grep(d.Log(), "Cannot import"), 1, "only the broken archive")
		runPod(t, a, "mirrored", d.Name, mirroredImage)
		require.NotContains(t, d.Log(), "given the server token")
	})

	harness.Step(t, "no agent takes a name that is in use", func(t *testing.T) {
		for name, pattern := range map[string]string{"d": "another agent.*kubectl delete node d", "b": "is a server's", "kubernetes": "name or address of a server"} {
			stranger.Name = name
			harness.RequireRefused(t, stranger, pattern)
		}
	})

	harness.Step(t, "removing and rejoining a server restarts no container", func(t *testing.T) {
		before, old := tasks(t, b), b.Member(t)
		a.SetRemove(t, b.Name, "true")
		a.WaitNode(t, b.Name, harness.ShowsRemoved(old))
		harness.RequireStaysOut(t, b)
		list := b.Quorate(t, "etcdctl", "member", "list")
		require.Len(t, harness.Lines(list), 2, list)
		b.Stop(t)
		requireReachEachOther(t, a, web["d"], web["b"])
		harness.Rejoin(t, a, b, old)
		runPod(t, a, "after-rejoin", b.Name, appImage)
		require.Subset(t, tasks(t, b), before)
		requireSameContainers(t, a, web)
	})

	harness.Step(t, "an agent outlives the way it came in, and its token, across its own restart", func(t *testing.T) {
		a.Quorate(t, "token", "rotate", "--agent")
		stranger.Token, _ = a.ReadToken(t, harness.FileToken)
		stopBalancer()
		lost, left := a, b
		if strings.Contains(d.Notified("STATUS"), b.IP.String()) {
			lost, left = b, a
		}
		before := tasks(t, d)
		lost.Kill(t)
		harness.Eventually(t, "the agent moves on", func(context.Context) error {
			return harness.Expect(strings.Contains(d.Notified("STATUS"), left.IP.String()), "%q", d.Notified("STATUS"))
		})
		d.Restart(t)
		runPod(t, left, "after-failover", d.Name, mirroredImage)
		require.Subset(t, tasks(t, d), before)
		lost.Start(t)
	})

	harness.Step(t, "forged annotations cannot aim at another member", func(t *testing.T) {
		ofA, ofC := a.Member(t), c.Member(t)
		forged := harness.AnnotationMemberName + "=" + ofA.Name
		asKubelet := []string{"kubectl", "--kubeconfig", c.Path("agent/client-kubelet.kubeconfig"), "annotate", "--overwrite", "node", c.Name, forged}
		require.NoError(t, c.Exits(1, asKubelet, "a kubelet may not")(t.Context()))
		a.Quorate(t, "kubectl", "annotate", "--overwrite", "node", c.Name, forged, harness.AnnotationMemberAddress+"="+a.IP.String(), harness.AnnotationRemove+"=true")
		a.WaitNode(t, c.Name, harness.ShowsRemoved(ofC))
		harness.WaitVoters(t, a, b)
		require.Equal(t, ofA, a.Member(t))
	})

	deletions := []struct {
		name    string
		prepare func(*testing.T)
	}{
		{"has been removed", func(*testing.T) {}},
		{"leads", func(t *testing.T) { c.MakeLeader(t) }},
		{"is stopped", func(t *testing.T) { c.Stop(t) }},
		{"lost its annotation", func(t *testing.T) {
			c.Pause(t)
			a.PatchNode(t, c.Name, harness.Metadata{Annotations: map[string]*string{harness.AnnotationMemberName: nil}})
			t.Cleanup(func() { c.Resume(t) })
		}},
	}
	for _, deletion := range deletions {
		harness.Step(t, "deleting the Node of a server that "+deletion.name, func(t *testing.T) {
			deletion.prepare(t)
			a.DeleteNode(t, c.Name)
			harness.WaitVoters(t, a, b)
		})
		if c.Running() {
			harness.RequireStaysOut(t, c)
			harness.Consistently(t, "a running server does not register again", 2*time.Second, a.NodeIsGone(t, c.Name))
			c.Stop(t)
		}
		c.Start(t)
		a.WaitNode(t, c.Name, harness.Describes(c, c.Member(t)))
	}

	harness.Step(t, "deleting an agent's Node frees its name, here for a host with its own runtime", func(t *testing.T) {
		d.Kill(t)
		a.DeleteNode(t, d.Name)
		harness.Eventually(t, "the name is free", func(context.Context) error {
			return harness.Expect(a.GetKey(t, "/quorate/node-passwords/d") == "", "it is not")
		})
		bin, config := d.Path("data/current/bin"), filepath.Join(n.Dir, "containerd.toml")
		harness.WriteFile(t, config, `version = 3
[plugins."io.containerd.cri.v1.images"]
pinned_images = { sandbox = "localhost/quorate/pause:1" }
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
`)
		stranger.Background(t, "sh", "-c", `PATH=$1:$PATH exec containerd --config "$2"`, "sh", bin, config)
		stranger.Name, stranger.Join = d.Name, a.URL(harness.ServerPort)
		stranger.Flags = []string{"--container-runtime-endpoint", "unix:///run/containerd/containerd.sock"}
		stranger.Start(t)
		stranger.WaitLog(t, "given the server token")
		a.WaitNode(t, d.Name, harness.IsReady)
		requireReachEachOther(t, a, runPod(t, a, "own-runtime", d.Name, appImage), web["a"])
		stranger.WaitChild(t, harness.Kubelet)
		for _, child := range stranger.Children() {
			require.NotEqual(t, "containerd", child.Name)
		}
	})
}
