//go:build bench

package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/tests/harness"
)

const (
	fleetNamespace = "fleet"
	podsPerNode    = 10
	podsPerService = 100
	loadBalancers  = 3
)

// largeFleet is the number of Nodes in a large cluster.
var largeFleet = shrunk(1000)

// A fleet is three full servers, with Nodes and Pods that are only objects. Its kubelets use a and b, so that c can leave.
type fleet struct {
	*harness.Cluster
	a, b, c *harness.Server
	kube    *kubernetes.Clientset
	model   *corev1.Pod
	nodes   int
	// beforeLoss is a revision at which the deleted ConfigMap "lost" exists.
	beforeLoss string
}

func startFleet(t *testing.T) *fleet {
	f := &fleet{Cluster: harness.New(t)}
	f.Flags = []string{"--cluster-cidr=10.128.0.0/13"} // the default range has room for 256 Nodes
	f.Grow(t, harness.Full, harness.Full, harness.Full)
	f.a, f.b, f.c = f.Three()
	f.kube = f.a.Kube(t)
	f.a.MakeLeader(t)
	f.a.Quorate(t, "kubectl", "create", "namespace", fleetNamespace)
	harness.Eventually(t, "Pods can be made", f.a.Shows("serviceaccount/default -n "+fleetNamespace, "{.metadata.name}"))
	f.model = modelPod(t, f.kube)
	return f
}

// modelPod returns a running Pod as the API stores it, and leaves none behind.
func modelPod(t *testing.T, kube *kubernetes.Clientset) *corev1.Pod {
	pods := kube.CoreV1().Pods(fleetNamespace)
	pod, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "model", Labels: map[string]string{"app": "model"}},
		Spec: corev1.PodSpec{NodeName: workerName(0), Containers: []corev1.Container{{
			Name: "app", Image: appImage, Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m")}},
		}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	now := metav1.Now()
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", Image: appImage, Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}}}
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	pod, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(t, err)
	require.NoError(t, pods.Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
	return pod
}

func appName(number int) string { return fmt.Sprint("app-", number) }

func (f *fleet) createService(ctx context.Context, name string, kind corev1.ServiceType, port, app int) error {
	_, err := f.kube.CoreV1().Services(fleetNamespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Type: kind, Selector: map[string]string{"app": appName(app)}, Ports: []corev1.ServicePort{{Port: int32(port)}}},
	}, metav1.CreateOptions{})
	return err
}

func (f *fleet) pods() int { return f.nodes * podsPerNode }

func (f *fleet) String() string {
	return fmt.Sprintf("%s Nodes and %s Pods", humanize.Comma(int64(f.nodes)), humanize.Comma(int64(f.pods())))
}

// grow adds Nodes with their Pods and Services, and waits until the cluster has taken them in.
func (f *fleet) grow(t *testing.T, nodes int) {
	began, had, hadPods := time.Now(), f.nodes, f.pods()
	authorities, err := pki.LoadAuthorities(datadir.Dir(f.a.DataDir))
	require.NoError(t, err)
	// Each LoadBalancer would be written again and again while the Nodes come.
	f.a.Quorate(t, "kubectl", "delete", "services", "-n", fleetNamespace, "--field-selector", "spec.type=LoadBalancer")
	clients := []*kubernetes.Clientset{f.kube, f.b.Kube(t)}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	parallel(t, 8, nodes-had, func(i int) error {
		k := &kubelet{number: had + i, kube: clients[i%len(clients)]}
		if err := k.register(t, pki.Issuer{Authorities: authorities, Lifetime: pki.DefaultLifetime}); err != nil {
			return err
		}
		running.Go(func() {
			if err := k.run(t.Context()); t.Context().Err() == nil {
				t.Errorf("a write of %s failed: %v", workerName(k.number), err)
			}
		})
		return nil
	})
	f.nodes = nodes
	storeCopies(t, f.a, "pods", f.model, hadPods, f.pods(), func(i int, pod *corev1.Pod) {
		node := i / podsPerNode
		pod.Labels["app"], pod.Spec.NodeName = appName(i/podsPerService), workerName(node)
		pod.Status.PodIP = fmt.Sprint(podNetwork(node), ".", 2+i%podsPerNode)
		pod.Status.PodIPs = []corev1.PodIP{{IP: pod.Status.PodIP}}
	})
	for app := hadPods / podsPerService; app < f.pods()/podsPerService; app++ {
		require.NoError(t, f.createService(t.Context(), appName(app), corev1.ServiceTypeClusterIP, 80, app))
	}
	for i := range loadBalancers {
		require.NoError(t, f.createService(t.Context(), fmt.Sprint("entry-", i), corev1.ServiceTypeLoadBalancer, 8000+i, 0))
	}
	f.settle(t)
	t.Logf("grew to %s in %s", f, time.Since(began).Round(time.Second))
}

func (f *fleet) settle(t *testing.T) {
	harness.Eventually(t, "the Nodes are ready", f.nodesAreWell)
	harness.Eventually(t, "the LoadBalancers have all Nodes", f.isBalanced("entry-0"))
	harness.Eventually(t, "the Services have their Pods", func(ctx context.Context) error {
		list, err := f.kube.DiscoveryV1().EndpointSlices(fleetNamespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		got, want := 0, f.pods()/podsPerService*podsPerService+loadBalancers*min(f.pods(), podsPerService)
		for _, slice := range list.Items {
			got += len(slice.Endpoints)
		}
		return harness.Expect(got == want, "%d endpoints of %d", got, want)
	})
}

// nodesAreWell is a Check that all workers are ready, and have no taint.
func (f *fleet) nodesAreWell(ctx context.Context) error {
	list, err := f.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: "!" + harness.LabelControlPlane})
	if err != nil {
		return err
	}
	well := slices.DeleteFunc(list.Items, func(n corev1.Node) bool {
		return harness.IsReady(&n) != nil || len(n.Spec.Taints) > 0
	})
	return harness.Expect(len(well) == f.nodes, "%d Nodes of %d are well", len(well), f.nodes)
}

// isBalanced returns a Check that a LoadBalancer has the address of every worker.
func (f *fleet) isBalanced(name string) harness.Check {
	return func(ctx context.Context) error {
		service, err := f.kube.CoreV1().Services(fleetNamespace).Get(ctx, name, metav1.GetOptions{})
		got := len(service.Status.LoadBalancer.Ingress)
		return cmp.Or(err, harness.Expect(got == f.nodes, "%d addresses of %d", got, f.nodes))
	}
}
