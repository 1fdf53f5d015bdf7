package pods

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m)) }

const nodePort = 30080

// deployment has one Pod for each of so many hosts.
func deployment(replicas int) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: %d
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      tolerations: [{key: example.com/edge, operator: Exists}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}
      securityContext: {seccompProfile: {type: RuntimeDefault}}
      containers:
        - {name: web, image: %q, imagePullPolicy: Never, resources: {limits: {memory: 64Mi}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: %d}]
`, replicas, appImage, nodePort)
}

// waitRunning waits until so many Pods with a label run, and returns them by Node.
func waitRunning(t *testing.T, api *harness.Server, selector string, want int) (byNode map[string]corev1.Pod) {
	t.Helper()
	pods := api.Kube(t).CoreV1().Pods("")
	harness.Eventually(t, fmt.Sprintf("%d Pods with %s run", want, selector), func(ctx context.Context) error {
		list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		byNode = map[string]corev1.Pod{}
		var others []string
		for _, pod := range list.Items {
			if s := pod.Status.ContainerStatuses; len(s) > 0 && s[0].Ready && pod.Status.PodIP != "" && pod.DeletionTimestamp == nil {
				byNode[pod.Spec.NodeName] = pod
			} else {
				others = append(others, fmt.Sprintf("%s on %q: %v %v", pod.Name, pod.Spec.NodeName, pod.Status.Conditions, s))
			}
		}
		return harness.Expect(len(byNode) == want, "%d, besides %v", len(byNode), others)
	})
	return byNode
}

// fetches returns a Check that a Pod gets an answer with this text from a URL.
func fetches(api *harness.Server, from corev1.Pod, url, text string) harness.Check {
	return api.Exits(0, []string{"kubectl", "exec", from.Name, "--", "/app", url}, text)
}

func requireReachEachOther(t *testing.T, api *harness.Server, from, to corev1.Pod) {
	t.Helper()
	harness.Eventually(t, "Pods on two hosts reach each other", fetches(api, from, "http://"+net.JoinHostPort(to.Status.PodIP, "8080"), "hello from "+to.Name))
}

// answers returns a Check that the Deployment answers the test itself.
func answers(url string) harness.Check { return lab.Answers(url, "hello from web-") }

// tasks lists the processes of a host's containers, as its runtime has them.
func tasks(t *testing.T, s *harness.Server) []string {
	t.Helper()
	var lines []string
	harness.Eventually(t, "the runtime on "+s.Name+" answers", func(ctx context.Context) error {
		r, err := s.Try(ctx, "ctr", "tasks", "list")
		lines = harness.Grep(r.Stdout, "RUNNING")
		return errors.Join(err, harness.Expect(r.Code == 0, "%s", r.Stderr))
	})
	require.NotEmpty(t, lines)
	return lines
}

// runPod starts one Pod on a Node, and waits until it runs.
func runPod(t *testing.T, api *harness.Server, name, node, image string) corev1.Pod {
	t.Helper()
	_, err := api.Kube(t).CoreV1().Pods(metav1.NamespaceDefault).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: name, Image: image}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	return waitRunning(t, api, "app="+name, 1)[node]
}
