package pods

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// startProxy runs a proxy that refuses everything, and returns its URL and what it has been asked for.
func startProxy(t *testing.T, n *lab.Network) (url string, asked func() []string) {
	var mu sync.Mutex
	var hosts []string
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		hosts = append(hosts, r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	require.NoError(t, proxy.Listener.Close())
	var err error
	proxy.Listener, err = net.Listen("tcp", net.JoinHostPort(n.IP.String(), "0"))
	require.NoError(t, err)
	proxy.Start()
	t.Cleanup(proxy.Close)
	return proxy.URL, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Compact(slices.Sorted(slices.Values(hosts)))
	}
}

// shellShows returns a Check that a command on a host succeeds, and prints a match of the pattern.
func shellShows(s *harness.Server, line, pattern string) harness.Check {
	return func(ctx context.Context) error {
		r, err := s.Shell(ctx, line)
		return harness.Expect(err == nil && r.Code == 0 && regexp.MustCompile(pattern).MatchString(r.Stdout), "%s: %+v, %v", line, r, err)
	}
}

func shell(t *testing.T, s *harness.Server, line string) {
	t.Helper()
	require.NoError(t, shellShows(s, line, "")(t.Context()))
}

const sandboxImage = "localhost/test/sandbox:1"

const edgePod = `apiVersion: v1
kind: Pod
metadata:
  name: web-edge
  labels: {app: edge}
  annotations: {kubernetes.io/ingress-bandwidth: 7M}
spec:
  nodeName: c
  containers: [{name: web, image: "` + appImage + `", ports: [{containerPort: 8080, hostPort: 8099}]}]
`

const hostObjects = `apiVersion: v1
kind: ConfigMap
metadata: {name: coredns-custom, namespace: kube-system}
data:
  own.override: |
    hosts {
      NODE own.example
      fallthrough
    }
    bufsize 1232
    autopath @kubernetes
    k8s_external outside.example
  corp.server: |
    corp.example:53 {
      acl {
        allow net *
      }
      template IN A wild.corp.example {
        answer "{{ .Name }} 60 IN A NODE"
      }
      file /etc/coredns/custom/corp.zone
    }
  corp.zone: |
    @ 60 IN SOA ns admin 1 60 60 60 60
    www 60 IN A NODE
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: web}
webhooks:
  - name: web.example.com
    clientConfig: {service: {namespace: default, name: web, port: 80}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]
    admissionReviewVersions: [v1]
    sideEffects: None
`

func TestHostsWithAProxyAndAFirewall(t *testing.T) {
	t.Parallel()
	n, app := lab.NewNetwork(t, false), buildImage(t)
	a, b, c, neighbour := n.Add(t, harness.Full), n.Add(t, harness.EtcdOnly), n.Add(t, harness.Agent), n.Add(t, harness.Agent)
	proxy, asked := startProxy(t, n)
	for _, s := range []*harness.Server{a, b, c} {
		app.place(t, s)
		s.Env = []string{"HTTPS_PROXY=" + proxy, "HTTP_PROXY=" + proxy}
	}
	// As Docker leaves a host, with a CNI plugin of its own that does not work here.
	shell(t, a, `iptables -P FORWARD DROP && mkdir -p /opt/cni/bin && ln -s /bin/false /opt/cni/bin/bridge`)
	forwarder := filepath.Join(n.Dir, "haproxy.cfg")
	harness.WriteFile(t, forwarder, "listen api\n  mode tcp\n  bind :8443\n  server a "+a.Addr(harness.APIPort)+"\n")
	a.Background(t, "haproxy", "-db", "-f", forwarder)
	a.Pods, a.Flags = true, []string{"--advertise-port", "8443", "--cluster-cidr", "10.42.0.0/25"}
	b.Flags = []string{"--cluster-cidr", "10.42.0.0/25"}
	harness.WriteFile(t, a.Path("server/manifests/host.yaml"), strings.ReplaceAll(hostObjects, "NODE", c.IP.String()))
	a.Start(t)
	b.Start(t)

	bin, second := t.TempDir(), n.NextIP().String()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "other-runc"), []byte("#!/bin/sh\ntouch /run/other-runc\nexec runc \"$@\"\n"), 0o755))
	shell(t, c, "ip addr add "+second+"/24 dev eth0")
	c.Env = append(c.Env, "PATH="+bin+":"+os.Getenv("PATH"))
	c.Flags = []string{"--node-external-ip", "203.0.113.7", "--snapshotter", "native", "--pause-image", sandboxImage, "--default-runtime", "other-runc"}
	c.Flags = append(c.Flags, "--node-taint", "no-sandbox-image=yet:NoSchedule") // or CoreDNS might come first, and pull it
	c.Start(t)
	c.Quorate(t, "ctr", "images", "tag", "localhost/quorate/pause:1", sandboxImage)
	a.WaitNode(t, c.Name, harness.IsReady)
	a.Quorate(t, "kubectl", "taint", "node", c.Name, "no-sandbox-image-")
	harness.WriteFile(t, a.Path("server/manifests/web.yaml"), deployment(2))
	harness.WriteFile(t, a.Path("server/manifests/pod.yaml"), edgePod)
	web := waitRunning(t, a, "app=web", 2)
	waitRunning(t, a, "app=edge", 1)
	waitRunning(t, a, "k8s-app=kube-dns", 2)
	requireAllWorks := func(t *testing.T) {
		requireReachEachOther(t, a, web["c"], web["a"])
		harness.Eventually(t, "a Service answers to its name", fetches(a, web["c"], "http://web.default.svc.cluster.local", "hello from web-"))
		harness.Eventually(t, "the NodePort answers on a second address", answers("http://"+net.JoinHostPort(second, fmt.Sprint(nodePort))))
		harness.Eventually(t, "the hostPort answers", answers("http://"+c.Addr(8099)))
	}

	harness.Step(t, "Pods and Services work, and only an image goes to the proxy", func(t *testing.T) {
		requireAllWorks(t)
		harness.Eventually(t, "the webhook is called", a.Exits(1, []string{"kubectl", "create", "secret", "generic", "s", "--dry-run=server"}, "HTTP response to HTTPS client"))
		require.Empty(t, asked())
		require.NotRegexp(t, "manifest file is empty|Flexvolume|checkpoint is not found|failed to load cni", a.Log()+c.Log())
		a.Quorate(t, "kubectl", "run", "pulled", "--image", "registry.example/app:1")
		harness.Eventually(t, "the pull goes there", func(context.Context) error {
			return harness.Expect(slices.Equal(asked(), []string{"registry.example:443"}), "%v", asked())
		})
	})

	harness.Step(t, "the settings take effect", func(t *testing.T) {
		require.Equal(t, "8443", a.Quorate(t, "kubectl", "get", "endpointslice/kubernetes", "-o", "jsonpath={.ports[0].port}"))
		showsExternalIP := func(node *corev1.Node) error {
			has := slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: "203.0.113.7"})
			return harness.Expect(has && len(node.Spec.Taints) == 0, "%v, %v", node.Status.Addresses, node.Spec.Taints)
		}
		a.WaitNode(t, c.Name, harness.IsReady, showsExternalIP)
		shell(t, c, "test -e /run/other-runc && tc qdisc | grep 'tbf.*rate 7Mbit'")
		require.Contains(t, c.Quorate(t, "ctr", "snapshots", "--snapshotter", "native", "list"), "Active")
		require.Contains(t, c.Quorate(t, "ctr", "containers", "list"), sandboxImage)

		c.Restart(t)
		harness.Consistently(t, "a restart does not take it off", harness.SettleTime, a.NodeIs(t, c.Name, showsExternalIP))
	})

	harness.Step(t, "CoreDNS has the Nodes' names, and K3s users' plugins", func(t *testing.T) {
		for _, name := range []string{"c.", "own.example.", "x.wild.corp.example.", "www.corp.example."} {
			harness.Eventually(t, name+" resolves", fetches(a, web["a"], "http://"+name+":8099", "hello from web-edge"))
		}
	})

	harness.Step(t, "the rules come back after a flush", func(t *testing.T) {
		shell(t, c, "nft flush ruleset")
		c.WaitLog(t, "rules were deleted")
		requireAllWorks(t)
	})

	harness.Step(t, "a firewall that drops Pods' traffic is named, with a command that works", func(t *testing.T) {
		shell(t, a, "nft 'add table inet own; add chain inet own forward { type filter hook forward priority 0; policy drop; }'")
		require.Error(t, fetches(a, web["c"], "http://"+web["a"].Status.PodIP+":8080", "hello")(t.Context()))
		config := filepath.Join(n.Dir, "check.yaml")
		harness.WriteFile(t, config, "cluster-cidr: 10.42.0.0/25\nnode-ip: "+a.IP.String())
		remedy := regexp.MustCompile("forwarding +warning .*run `(.*)`").FindStringSubmatch(a.Quorate(t, "check-config", "--config", config))
		require.NotNil(t, remedy)
		a.WaitLog(t, "Pods cannot reach other hosts: the nftables chain forward of table inet own")
		shell(t, a, remedy[1])
		requireReachEachOther(t, a, web["c"], web["a"])
		require.NotContains(t, a.Quorate(t, "check-config", "--config", config), "forwarding")
	})

	harness.Step(t, "a neighbour does not reach 127.0.0.1", func(t *testing.T) {
		const routeLoopback = "echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet"
		shell(t, a, routeLoopback)
		shell(t, neighbour, routeLoopback+" && ip addr flush dev lo && ip route add 127.0.0.1 via "+a.IP.String())
		reaches := shellShows(neighbour, app.program+" http://127.0.0.1:2381/health", "health")
		require.Error(t, reaches(t.Context()))
		shell(t, a, "nft flush table ip quorate")
		harness.Eventually(t, "it does without the rule", reaches)
	})
}
