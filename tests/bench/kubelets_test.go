//go:build bench

package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/pki"
)

// A kubelet's defaults.
const (
	renewInterval     = 10 * time.Second
	renewalsPerStatus = 30
)

// A kubelet stands in for a host: it keeps a Node alive, and answers probes and requests for metrics.
type kubelet struct {
	number int
	kube   *kubernetes.Clientset
	lease  *coordinationv1.Lease
}

func workerName(number int) string { return fmt.Sprint("worker-", number) }

// workerIP returns the address with a number in a /16.
func workerIP(prefix string, number int) string {
	return fmt.Sprintf("%s.%d.%d", prefix, number/250, 1+number%250)
}

// podNetwork returns the first three bytes of the addresses of a worker's Pods. The servers have the ranges below.
func podNetwork(number int) string { return fmt.Sprintf("10.%d.%d", 129+number/256, number%256) }

// register listens on a loopback address until the test ends, and makes a Node that names it.
// It also does the controller manager's part for a new Node, as its rate limit allows only a few a second.
func (k *kubelet) register(t *testing.T, issuer pki.Issuer) error {
	address, err := k.listen(t, issuer)
	if err != nil {
		return err
	}
	nodes := k.kube.CoreV1().Nodes()
	node, err := nodes.Create(t.Context(), k.node(address), metav1.CreateOptions{})
	if err == nil {
		_, err = nodes.Patch(t.Context(), node.Name, types.MergePatchType, []byte(`{"spec": {"taints": null}}`), metav1.PatchOptions{})
	}
	if err != nil {
		return err
	}
	k.lease, err = k.kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &node.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{})
	return err
}

func (k *kubelet) listen(t *testing.T, issuer pki.Issuer) (*net.TCPAddr, error) {
	ip := workerIP("127.255", k.number) // beyond the clusters' subnets
	keyPEM, key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	certPEM, err := issuer.Sign(pki.Leaf{CA: datadir.ServerCA, User: workerName(k.number), Hosts: []string{ip}}, key.Public(), time.Now())
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(ip, "0"))
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0) // a slow probe shows as a broken handshake
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: k, ErrorLog: quiet}, TLS: &tls.Config{Certificates: []tls.Certificate{pair}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return listener.Addr().(*net.TCPAddr), nil
}

// node is about as large as a real one.
func (k *kubelet) node(address *net.TCPAddr) *corev1.Node {
	name := workerName(k.number)
	room := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourceMemory: resource.MustParse("16Gi"), corev1.ResourcePods: resource.MustParse("110")}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelOSStable: "linux", "beta.kubernetes.io/os": "linux", corev1.LabelArchStable: "amd64", "beta.kubernetes.io/arch": "amd64",
		}},
		Spec: corev1.NodeSpec{PodCIDR: podNetwork(k.number) + ".0/24"},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room, DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(address.Port)}},
			// A LoadBalancer lists no loopback address. Nothing is sent to the external one.
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.IP.String()}, {Type: corev1.NodeExternalIP, Address: workerIP("198.19", k.number)}},
		},
	}
	for kind, status := range map[corev1.NodeConditionType]corev1.ConditionStatus{
		corev1.NodeReady: corev1.ConditionTrue, corev1.NodeMemoryPressure: corev1.ConditionFalse, corev1.NodeDiskPressure: corev1.ConditionFalse, corev1.NodePIDPressure: corev1.ConditionFalse,
	} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: kind, Status: status, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()})
	}
	for i := range 20 {
		image := fmt.Sprint("registry.example/team/image-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("%s@sha256:%064d", image, i), image + ":1"}, SizeBytes: 1 << 26})
	}
	return node
}

// run renews the Lease and the status until ctx ends or a write fails.
func (k *kubelet) run(ctx context.Context) (err error) {
	for turn, pause := k.number, rand.N(renewInterval); err == nil && watched.Pause(ctx, pause, nil); turn++ {
		began := metav1.NowMicro()
		k.lease.Spec.RenewTime = &began
		k.lease, err = k.kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).Update(ctx, k.lease, metav1.UpdateOptions{})
		if err == nil && turn%renewalsPerStatus == 0 {
			_, err = k.kube.CoreV1().Nodes().PatchStatus(ctx, workerName(k.number), fmt.Appendf(nil,
				`{"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`, began.Format(time.RFC3339)))
		}
		pause = renewInterval - time.Since(began.Time)
	}
	return err
}

// ServeHTTP answers as /metrics/resource does.
func (k *kubelet) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	now, pods := time.Now(), make([]string, podsPerNode)
	for i := range pods {
		pods[i] = fmt.Sprintf(`{container="app",namespace=%q,pod=%q}`, fleetNamespace, copyName(k.number*podsPerNode+i))
	}
	var text []byte
	family := func(name, kind string, value int64, subjects []string) {
		text = fmt.Appendf(text, "# TYPE %s %s\n", name, kind)
		for _, subject := range subjects {
			text = fmt.Appendf(text, "%s%s %d %d\n", name, subject, value, now.UnixMilli())
		}
	}
	for kind, subjects := range map[string][]string{"node": {""}, "container": pods} {
		family(kind+"_cpu_usage_seconds_total", "counter", now.Unix(), subjects)
		family(kind+"_memory_working_set_bytes", "gauge", 1<<26, subjects)
	}
	family("container_start_time_seconds", "gauge", 1, pods)
	_, _ = w.Write(text) // fails only if the server has gone
}
