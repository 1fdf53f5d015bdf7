package pods

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// besideWeb is a LoadBalancer for the Deployment web, and two Pods that must not be replaced early.
const besideWeb = `---
apiVersion: v1
kind: Service
metadata: {name: front}
spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 8000, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: only}
spec: {type: NodePort, selector: {app: only}, ports: [{port: 80, targetPort: 8080, nodePort: 30081}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: only}
spec:
  selector: {matchLabels: {app: only}}
  template:
    metadata: {labels: {app: only}}
    spec: {containers: [{name: c, image: "` + appImage + `"}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: patient}
spec:
  selector: {matchLabels: {app: patient}}
  template:
    metadata: {labels: {app: patient}}
    spec:
      tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 600}]
      containers: [{name: c, image: "` + appImage + `"}]
`

// stay returns a Check that Pods are neither deleted nor replaced.
func stay(t *testing.T, api *harness.Server, pods ...corev1.Pod) harness.Check {
	client := api.Kube(t).CoreV1().Pods(metav1.NamespaceDefault)
	return func(ctx context.Context) error {
		for _, pod := range pods {
			now, err := client.Get(ctx, pod.Name, metav1.GetOptions{})
			if err != nil || now.UID != pod.UID || now.DeletionTimestamp != nil {
				return errors.Join(fmt.Errorf("%s is going or gone", pod.Name), err)
			}
		}
		return nil
	}
}

// listsAddresses returns a Check that the LoadBalancer has the addresses of exactly these hosts.
func listsAddresses(t *testing.T, api *harness.Server, hosts ...*harness.Server) harness.Check {
	services := api.Kube(t).CoreV1().Services(metav1.NamespaceDefault)
	return func(ctx context.Context) error {
		front, err := services.Get(ctx, "front", metav1.GetOptions{})
		if err != nil {
			return err
		}
		got := front.Status.LoadBalancer.Ingress
		ok := len(got) == len(hosts)
		for i, s := range hosts {
			ok = ok && got[i].IP == s.IP.String()
		}
		return harness.Expect(ok, "the addresses %v", got)
	}
}

func TestADeadHostIsNoOutage(t *testing.T) {
	t.Parallel()
	n, app := lab.NewNetwork(t, false), buildImage(t)
	a, b, c, d := n.Add(t, harness.Full), n.Add(t, harness.Full), n.Add(t, harness.EtcdOnly), n.Add(t, harness.Agent)
	harness.WriteFile(t, a.Path("server/manifests/web.yaml"), deployment(3)+besideWeb)
	for _, s := range n.Servers {
		app.place(t, s)
		s.Pods = true
	}
	// While a is alone it gets one Pod of each kind, and runs the controller manager and the scheduler.
	a.Start(t)
	only, patient := waitRunning(t, a, "app=only", 1)["a"], waitRunning(t, a, "app=patient", 1)["a"]
	waitRunning(t, a, "k8s-app=kube-dns", 1)
	waitRunning(t, a, "app=web", 1)
	for _, s := range n.Except(a) {
		s.Start(t)
	}
	require.Contains(t, waitRunning(t, b, "k8s-app=kube-dns", 2), "a")
	web, other := waitRunning(t, b, "app=web", 3), d
	if _, ok := web[d.Name]; !ok {
		other = c
	}
	client := web[other.Name]
	allAnswer := b.Exits(0, []string{"kubectl", "exec", client.Name, "--", "/app", "ask", "dns", "api", "http://web.default.svc.cluster.local.", "http://" + b.Addr(8000)})
	eventsName := func(reason, node string) harness.Check {
		return b.Shows("events --field-selector reason="+reason, "[{.items[*].involvedObject.name}]", "["+node+"]")
	}
	allListed := listsAddresses(t, b, n.Servers...)
	harness.Eventually(t, "all Services answer", allAnswer)
	harness.Eventually(t, "the LoadBalancer has all hosts", allListed)

	harness.Step(t, "a restart of quorate moves no Pod and no traffic", func(t *testing.T) {
		isReady := b.Shows("pod/"+client.Name, `{.status.conditions[?(@.type=="Ready")].status}`, "True")
		other.Stop(t)
		harness.Consistently(t, "the host keeps its traffic", 3*time.Second, func(ctx context.Context) error {
			return errors.Join(allListed(ctx), isReady(ctx))
		})
		other.Start(t)
		harness.Eventually(t, "all Services answer", allAnswer)
		require.NoError(t, stay(t, b, client)(t.Context()))
		require.NoError(t, eventsName(harness.ReasonHostSilent, "")(t.Context()))
	})

	harness.Step(t, "traffic leaves a server without power before Kubernetes misses it", func(t *testing.T) {
		harness.Eventually(t, "the agent reaches the StatefulSet's Pod", b.Exits(0, []string{"kubectl", "exec", client.Name, "--", "/app", "ask", "http://" + d.Addr(30081)}))
		d.Background(t, "bash", "-c", `while sleep 0.05; do timeout 0.05 bash -c ': </dev/tcp/`+d.IP.String()+`/30081'; done`)
		a.MakeLeader(t)
		n.PowerOff(t, a)
		b.WaitNode(t, a.Name, harness.Tainted(harness.TaintSilent, true))
		harness.Eventually(t, "the LoadBalancer drops it", listsAddresses(t, b, b, c, d))
		harness.Eventually(t, "all Services answer", allAnswer)
		require.NoError(t, b.NodeIs(t, a.Name, harness.Tainted(corev1.TaintNodeUnreachable, false))(t.Context()))
		harness.Eventually(t, "an Event says so", eventsName(harness.ReasonHostSilent, a.Name))
		harness.Eventually(t, "and so does status", b.Exits(1, []string{"status"}, "Fell silent: a. Traffic"))
		d.WaitLog(t, "unanswered attempts to connect through a Service")
	})

	harness.Step(t, "its stateless Pod runs elsewhere, and the others stay", func(t *testing.T) {
		harness.Eventually(t, "an Event says so", eventsName(harness.ReasonPodsReplaced, a.Name))
		require.NotContains(t, waitRunning(t, b, "app=web", 3), "a")
		require.NoError(t, stay(t, b, only, patient)(t.Context()))
	})

	harness.Step(t, "it comes back", func(t *testing.T) {
		n.PowerOn(t, a)
		a.Start(t)
		b.WaitNode(t, a.Name, harness.Tainted(harness.TaintSilent, false))
		harness.Eventually(t, "an Event says so", eventsName(harness.ReasonHostBack, a.Name))
		harness.Eventually(t, "the LoadBalancer has it again", allListed)
		harness.Eventually(t, "the StatefulSet's Pod is ready", b.Shows("statefulset/only", "[{.status.readyReplicas}]", "[1]"))
		require.NoError(t, stay(t, b, only, patient)(t.Context()))
	})
}
