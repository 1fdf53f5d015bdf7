package pods

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// installChart gives a server a static chart with one template from testdata, and a manifest that installs it.
func installChart(t *testing.T, s *harness.Server, name, values string) {
	harness.WriteFile(t, s.Path("server/static/charts/"+name+".tgz"),
		harness.Chart(t, name, "1.0.0", map[string]string{"templates/all.yaml": harness.ReadFile(t, "testdata/"+name+".yaml")}))
	harness.WriteFile(t, s.Path("server/manifests/"+name+".yaml"), fmt.Sprintf(`apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata: {name: %[1]s, namespace: kube-system}
spec: {targetNamespace: default, chart: "https://%%{KUBERNETES_API}%%/static/charts/%[1]s.tgz", values: {%[2]s}}`, name, values))
}

// caller is a Pod that asks for URLs from its first moment on.
func caller(name, node, role string, urls ...string) string {
	args, _ := json.Marshal(append(urls, "loop"))
	return fmt.Sprintf(`---
apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {app: caller-%[1]s, role: %s}}
spec: {nodeName: %s, terminationGracePeriodSeconds: 0, containers: [{name: c, image: %q, args: %s}]}
`, name, role, node, appImage, args)
}

func loadBalancer(name string, port int) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec: {type: LoadBalancer, selector: {app: shop}, ports: [{port: %d}]}\n", name, port)
}

const busy = `apiVersion: apps/v1
kind: Deployment
metadata: {name: busy}
spec:
  selector: {matchLabels: {app: busy}}
  template:
    metadata: {labels: {app: busy}}
    spec:
      containers: [{name: c, image: "` + appImage + `", args: ["http://127.0.0.1:1", loop], resources: {requests: {cpu: 1m}}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: busy}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: busy}
  maxReplicas: 2
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 10}}}]`

func TestAChartKeepsServingThroughARemoval(t *testing.T) {
	t.Parallel()
	n, app := lab.NewNetwork(t, false), buildImage(t)
	a, b, c := n.Add(t, harness.Full), n.Add(t, harness.EtcdOnly), n.Add(t, harness.Agent)
	installChart(t, a, "shop", fmt.Sprintf("node: b, image: %q, customer: %s", appImage, n.IP))
	harness.WriteFile(t, a.Path("server/manifests/busy.yaml"), busy)
	for _, s := range n.Servers {
		app.place(t, s)
		s.Pods = true
		s.Start(t)
	}
	shop, front := waitRunning(t, a, "app=shop", 1)["b"], "http://"+b.Addr(8000)
	var folder string

	harness.Step(t, "a StatefulSet on a volume answers through its LoadBalancer", func(t *testing.T) {
		harness.Eventually(t, "only its Node is listed", a.Shows("service/shop", "[{.status.loadBalancer.ingress[*].ip}]", "["+b.IP.String()+"]"))
		harness.Eventually(t, "it answers", lab.Answers(front, "hello from shop-0"))
		require.NoError(t, lab.Answers(front+"/note?add=kept", "kept")(t.Context()))
		notes, _ := filepath.Glob(b.Path("storage/pvc-*_default_data-shop-0/note"))
		require.Len(t, notes, 1)
		folder = filepath.Dir(notes[0])
		require.Contains(t, a.Helm(t, "list"), "shop-1.0.0")
		require.Contains(t, b.Quorate(t, "crictl", "pods"), "shop-0")
	})

	// calls counts the requests that reach the test, by path.
	var calls sync.Map
	outside := "http://" + n.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { calls.Store(r.URL.Path, true) }))
	called := func(path string) harness.Check {
		return func(context.Context) error {
			_, ok := calls.Load(path)
			return harness.Expect(ok, "no call of %s", path)
		}
	}
	inside := "http://" + shop.Status.PodIP + ":8080"
	harness.Step(t, "new Pods have their policies from the start", func(t *testing.T) {
		for _, node := range []string{"b", "c"} {
			a.Apply(t, caller("confined-"+node, node, "confined", outside+"/confined")+caller("stranger-"+node, node, "stranger", outside+"/"+node, inside+"/note?add=leak"))
		}
		a.Apply(t, caller("friend", "c", "friend", outside+"/friend"))
		for _, name := range []string{"confined-b", "confined-c", "stranger-b", "stranger-c"} {
			waitRunning(t, a, "app=caller-"+name, 1)
		}
		harness.Eventually(t, "a friend is let in", fetches(a, waitRunning(t, a, "app=caller-friend", 1)["c"], inside, "hello from shop-0"))
		harness.Eventually(t, "a stranger on b reaches what is open", called("/b"))
		harness.Eventually(t, "and one on c", called("/c"))
		harness.Eventually(t, "status has no doubts", func(ctx context.Context) error {
			r, err := a.Try(ctx, "status")
			rest := strings.Replace(r.Stdout, "Note: with two voters and no witness", "", 1)
			return harness.Expect(err == nil && strings.Contains(rest, "Add-ons") && !strings.Contains(rest, "Note:"), "%v %v", r, err)
		})
	})

	harness.Step(t, "it serves, and stays closed, while its server's member is removed and rejoins", func(t *testing.T) {
		var served atomic.Int64
		var failures sync.Map
		harness.Repeat(t, 50*time.Millisecond, func(ctx context.Context) error {
			if err := lab.Answers(front, "hello from shop-0")(ctx); err != nil {
				failures.Store(time.Now(), err)
			}
			served.Add(1)
			return nil
		})
		before, old := tasks(t, b), b.Member(t)
		b.MakeLeader(t)
		a.SetRemove(t, b.Name, "true")
		a.WaitNode(t, b.Name, harness.ShowsRemoved(old))
		harness.Rejoin(t, a, b, old)
		c.Restart(t)
		late := runPod(t, a, "late", b.Name, appImage)
		a.Quorate(t, "kubectl", "label", "pod/late", "role=friend")
		harness.Eventually(t, "the rules are kept current again", fetches(a, late, inside, "hello from shop-0"))
		require.Subset(t, tasks(t, b), before)
		require.Positive(t, served.Load())
		for when, err := range failures.Range {
			t.Error(when, err)
		}
		require.Equal(t, "kept", harness.ReadFile(t, filepath.Join(folder, "note")))
		require.Error(t, called("/confined")(t.Context()))
		require.Len(t, harness.Lines(a.Helm(t, "history shop")), 2, "a heading, and the one revision")
	})

	harness.Step(t, "a port that is taken is refused, with the reason", func(t *testing.T) {
		a.Apply(t, loadBalancer("clash", 8000)+loadBalancer("second", 8001)+loadBalancer("api", 6443))
		events := []string{"kubectl", "events", "--types", "Warning"}
		harness.Eventually(t, "both are told", a.Exits(0, events, "Service default/shop has port 8000/TCP on Node", "Port 6443/TCP is needed by the Kubernetes API"))
		harness.Eventually(t, "another port has all Nodes", a.Shows("service/second", "[{.status.loadBalancer.ingress[*].ip}]", fmt.Sprintf("[%s %s %s]", a.IP, b.IP, c.IP)))
		require.NoError(t, a.Exits(1, []string{"kubectl", "patch", "service/second", "--type=merge", "-p", `{"spec":{"ports":[{"port":6443}]}}`}, "the cluster needs that port")(t.Context()))
		a.Quorate(t, "kubectl", "label", "node", c.Name, "svccontroller.k3s.cattle.io/enablelb=true")
		harness.Eventually(t, "K3s's label picks one", a.Shows("service/second", "[{.status.loadBalancer.ingress[*].ip}]", fmt.Sprintf("[%s]", c.IP)))
		a.Quorate(t, "kubectl", "label", "node", c.Name, "svccontroller.k3s.cattle.io/enablelb-")
	})

	harness.Step(t, "Traefik serves an Ingress", func(t *testing.T) {
		const image = "localhost/test/traefik:1"
		root := t.TempDir()
		// conda-forge's build needs no library, but the dynamic loader.
		lab.Run(t, `cp -L "$1" "$2"; cp -L --parents $(ldd /bin/sh | grep -o '/[^ ]*/ld-linux[^ ]*') "$2"`, harness.Tool(t, "traefik"), root)
		harness.WriteFile(t, c.Path("agent/images/traefik.tar.gz"), lab.Archive(t, image, lab.Image(t, runtime.GOARCH, v1.Config{Entrypoint: []string{"/traefik"}}, lab.Layer(t, root))))
		c.Restart(t)
		installChart(t, a, "traefik", fmt.Sprintf("node: c, image: %q", image))
		waitRunning(t, a, "app=traefik", 1)
		a.Quorate(t, "kubectl", "create", "ingress", "shop", "--rule", "/note*=shop:8000")
		harness.Eventually(t, "it answers on a Node without the Pod", lab.Answers("http://"+a.Addr(80)+"/note", "kept"))
		harness.Eventually(t, "the Ingress has the addresses", a.Shows("ingress/shop", "{.status.loadBalancer}", a.IP.String(), c.IP.String()))
	})

	harness.Step(t, "kubectl top works, and an autoscaler scales", func(t *testing.T) {
		harness.Eventually(t, "Nodes have figures", a.Exits(0, []string{"kubectl", "top", "node", c.Name}, "Mi"))
		harness.Eventually(t, "Pods have figures", a.Exits(0, []string{"kubectl", "top", "pods", "--containers", "-l", "app=shop"}, "shop-0"))
		harness.Eventually(t, "there are two", a.Shows("deployment/busy", "{.spec.replicas}", "2"))
	})

	harness.Step(t, "an agent makes and deletes a volume too, and deletes nothing outside its root", func(t *testing.T) {
		a.Apply(t, `apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: on-agent, annotations: {volume.kubernetes.io/selected-node: c}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}`)
		harness.Eventually(t, "the claim is bound", a.Shows("pvc/on-agent", "{.status.phase}", "Bound"))
		made, _ := filepath.Glob(c.Path("storage/pvc-*_default_on-agent"))
		require.Len(t, made, 1)
		require.NoError(t, os.Symlink(c.Path("agent"), filepath.Join(made[0], "way-out")))
		asAgent := []string{"kubectl", "--kubeconfig", c.Path("agent/client-kubelet.kubeconfig"), "auth", "can-i", "create", "persistentvolumes"}
		require.NoError(t, c.Exits(1, asAgent, "no")(t.Context()))
		volume := a.Quorate(t, "kubectl", "get", "pvc/on-agent", "-o", "jsonpath={.spec.volumeName}")
		a.Quorate(t, "kubectl", "delete", "pvc/on-agent")
		harness.Eventually(t, "the volume is gone", a.Lacks("pv/"+volume))
		require.NoDirExists(t, made[0])
		require.FileExists(t, c.Path("agent/state.json"))
	})

	harness.Step(t, "disabling takes the rules and the addresses away, and leaves the data", func(t *testing.T) {
		a.Flags = []string{"--disable", "network-policy,servicelb,local-storage"}
		a.Restart(t)
		harness.Eventually(t, "the confined Pods get out", called("/confined"))
		harness.Eventually(t, "the Service has no address", a.Shows("service/shop", "[{.status.loadBalancer}]", "[{}]"))
		for _, s := range n.Servers {
			harness.Eventually(t, s.Name+" has no table", func(ctx context.Context) error {
				r, err := s.Shell(ctx, "nft list tables")
				return harness.Expect(err == nil && r.Code == 0 && !strings.Contains(r.Stdout, "quorate-policy"), "%v %v", r, err)
			})
		}
		require.FileExists(t, filepath.Join(folder, "note"))
	})
}
