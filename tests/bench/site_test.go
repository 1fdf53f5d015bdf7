//go:build bench

package bench

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

const (
	appImage = "localhost/test/app:1"
	webIP    = "10.43.0.80"
	webPort  = 8000
	webPods  = 3
)

var webObjects = fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: %d
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}
      containers: [{name: c, image: %q}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: LoadBalancer, clusterIP: %s, selector: {app: web}, ports: [{port: %d, targetPort: 8080}]}
`, webPods, appImage, webIP, webPort)

// A side is what runs a site.
type side string

const (
	sideQuorate side = "quorate"
	sideStock   side = "stock"
	sideRelease side = "release"
)

// A site is three servers and an agent, all with Pods. The victim leads etcd, and has the
// active controllers, a Pod of the Deployment web, and one of the two for DNS.
type site struct {
	*lab.Network
	victim, via, agent *harness.Server
	// stock is nil where quorate runs.
	stock *stock
	// kube and seen use via.
	kube *kubernetes.Clientset
	seen informers.SharedInformerFactory
}

func startSite(t *testing.T, kind side) *site {
	requireRoot(t)
	n := lab.NewNetwork(t, false)
	if kind == sideStock { // all that would need quorate later on
		n.Flags = []string{"--disable", "helm-controller,local-storage,metrics-server,network-policy"}
	}
	servers := []*harness.Server{n.Add(t, harness.Full), n.Add(t, harness.Full), n.Add(t, harness.Full)}
	n.Flags = nil
	s := &site{Network: n, victim: servers[0], via: servers[1], agent: n.Add(t, harness.Agent)}
	app, _ := lab.App(t, runtime.GOARCH)
	archive := lab.Archive(t, appImage, app)
	for _, host := range n.Servers {
		if host.Pods = true; kind != sideQuorate {
			host.Binary = releasedBinary(t)
		}
		harness.WriteFile(t, host.Path("agent/images/app.tar.gz"), archive)
		named, err := host.Shell(t.Context(), "echo "+host.Name+" >/proc/sys/kernel/hostname")
		require.NoError(t, err)
		require.Zero(t, named.Code, named.Stderr)
	}

	s.victim.Start(t)
	harness.Eventually(t, "Pods can be made", s.victim.Shows("serviceaccount/default", "{.metadata.name}"))
	s.victim.Apply(t, webObjects)
	for _, name := range []string{"deployment/web", "deployment/coredns -n kube-system"} {
		harness.Eventually(t, "the victim has a Pod of "+name, s.victim.Shows(name, "{.status.readyReplicas}", "1"))
	}
	for _, host := range n.Except(s.victim) {
		host.Start(t)
	}
	harness.Eventually(t, "the LoadBalancer has all hosts", s.via.Shows("service/web", "{.status.loadBalancer}", s.victim.IP.String(), s.via.IP.String(), servers[2].IP.String(), s.agent.IP.String()))
	if kind != sideQuorate {
		s.via.Quorate(t, "kubectl", "scale", "deployment/coredns", "-n", "kube-system", "--replicas=2")
	}
	if kind == sideStock {
		s.stock = replaceUnderPods(t, servers, s.agent)
	}
	s.watch(t)
	for selector, want := range map[string]int{"app=web": webPods, "k8s-app=kube-dns": 2} {
		harness.Eventually(t, "the Pods with "+selector+" are spread", func(context.Context) error {
			hosts := s.hostsOf(selector)
			return harness.Expect(len(hosts) == want && slices.Contains(hosts, s.victim.Name), "they are on %v", hosts)
		})
	}
	s.victim.MakeLeader(t)
	harness.Eventually(t, "the victim's controllers are active", runsControllers(t, s.via, s.victim))
	harness.Eventually(t, "the kubernetes Service has all servers",
		s.via.Shows("endpointslice/kubernetes", "{.endpoints[*].addresses}", s.victim.IP.String(), s.via.IP.String(), servers[2].IP.String()))
	return s
}

// watch fills seen, so that looking often costs the cluster nothing.
func (s *site) watch(t *testing.T) {
	s.kube = s.via.Kube(t)
	s.seen = informers.NewSharedInformerFactory(s.kube, 0)
	core := s.seen.Core().V1()
	_, _, _ = core.Pods().Informer(), core.Nodes().Informer(), core.Services().Informer()
	s.sync(t)
	t.Cleanup(s.seen.Shutdown)
}

func (s *site) sync(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Deadline)
	defer cancel()
	s.seen.Start(t.Context().Done())
	for kind, synced := range s.seen.WaitForCacheSync(ctx.Done()) {
		require.True(t, synced, "cannot list %s", kind)
	}
}

func (s *site) pods(selector string) []*corev1.Pod {
	set, _ := labels.ConvertSelectorToLabelsMap(selector)
	pods, _ := s.seen.Core().V1().Pods().Lister().List(set.AsSelector()) // a cache returns no error
	return pods
}

// hostsOf returns the hosts that have a ready Pod with a label.
func (s *site) hostsOf(selector string) (hosts []string) {
	for _, pod := range s.pods(selector) {
		if isServing(pod) {
			hosts = append(hosts, pod.Spec.NodeName)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(hosts)))
}

func isServing(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// addresses returns those of the LoadBalancer. Stock Kubernetes has no load balancer, so there it has those of the ready Nodes.
func (s *site) addresses() (ips []string) {
	if s.stock != nil {
		for _, host := range s.Servers {
			if node, err := s.seen.Core().V1().Nodes().Lister().Get(host.Name); err == nil && harness.IsReady(node) == nil {
				ips = append(ips, host.IP.String())
			}
		}
	} else if web, err := s.seen.Core().V1().Services().Lister().Services("default").Get("web"); err == nil {
		for _, ingress := range web.Status.LoadBalancer.Ingress {
			ips = append(ips, ingress.IP)
		}
	}
	return ips
}

func holderOf(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}
