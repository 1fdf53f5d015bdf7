package pods

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

var shopChart = map[string]string{
	"Chart.yaml":  "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
	"values.yaml": "cups: 6\n",
	"crds/teapots.yaml": `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: teapots.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Teapot, plural: teapots}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`,
	"templates/shop.yaml": fmt.Sprintf(`apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}
      containers: [{name: web, image: %q, imagePullPolicy: Never, volumeMounts: [{name: orders, mountPath: /data}]}]
  volumeClaimTemplates: [{metadata: {name: orders}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: example.com/v1
kind: Teapot
metadata: {name: brown}
spec:
  cups: {{ .Values.cups }}
`, appImage),
}

// The commands are the README's. The shop has a volume of the default class on a server, and one on an agent.
func TestADeletedNamespaceServesAgain(t *testing.T) {
	t.Parallel()
	n := lab.NewNetwork(t, false)
	a, b, chart, app := n.Add(t, harness.Full), n.Add(t, harness.Agent), filepath.Join(n.Dir, "chart"), buildImage(t)
	for _, s := range n.Servers {
		app.place(t, s)
		s.Pods = true
		s.Start(t)
	}
	for name, text := range shopChart {
		harness.WriteFile(t, filepath.Join(chart, name), text)
	}
	env := []string{"KUBECONFIG=" + a.Path(harness.FileKubeconfig), "HELM=" + harness.Tool(t, "helm"), "CHART=" + chart}
	sh := func(line string) string {
		r, err := a.Shell(t.Context(), `helm() { "$HELM" "$@"; }; kubectl() { quorate kubectl "$@"; }; `+line, env...)
		require.NoError(t, err)
		require.Zero(t, r.Code, "%s: %s%s", line, r.Stdout, r.Stderr)
		return r.Stdout
	}
	sh(`helm install shop "$CHART" --namespace shop --create-namespace`)
	port := sh(`kubectl -n shop get service web -o 'jsonpath={.spec.ports[0].nodePort}'`)
	shop := func(s *harness.Server) string { return "http://" + s.IP.String() + ":" + port }
	orders := func(s *harness.Server) harness.Check { return lab.Answers(shop(s)+"/note", "ordered on "+s.Name) }
	for _, s := range n.Servers {
		harness.Eventually(t, "the shop serves", lab.Answers(shop(s), "hello from web-"))
		require.NoError(t, lab.Answers(shop(s)+"/note?add=ordered+on+"+s.Name, "ordered")(t.Context()))
	}
	const claims = `kubectl -n shop get pvc -o 'jsonpath={.items[*].status.phase} {.items[*].spec.volumeName}'`
	bound := sh(claims)
	before := a.Revision(t)

	writer := a.StartWriter(t, 20)
	var output string
	for _, line := range harness.Blocks(t, "../README.md", "sh")["Undo a deletion"] {
		output += sh(line)
	}
	require.Regexp(t, `deleted +shop +statefulset/web`, output)
	require.Contains(t, output, "refused 0")
	for _, s := range n.Servers {
		harness.Eventually(t, "the shop serves its orders again, on the same port", orders(s))
	}
	writer.WaitMore(t, 5)
	writes := writer.Stop()
	require.Empty(t, writes.Failed())
	a.RequireStored(t, writes...)
	require.Equal(t, bound, sh(claims))
	require.JSONEq(t, "[]", a.Quorate(t, "volume", "list", "-o", "json"))

	// Helm applies on the server, and would report a conflict if it no longer managed that field.
	sh(`helm upgrade shop "$CHART" --namespace shop --set cups=8`)
	require.Equal(t, "8", sh(`kubectl -n shop get teapot brown -o 'jsonpath={.spec.cups}'`))
	require.Equal(t, "2", strings.Fields(sh(`helm list --namespace shop --no-headers`))[2], "the release's revision")

	past := a.OpenHistory(t, "--at", before)
	require.Contains(t, sh(`helm get manifest shop --namespace shop --kubeconfig `+past.Kubeconfig), "cups: 6")

	harness.Step(t, "a volume that was purged starts empty only when that is allowed", func(t *testing.T) {
		sh(`kubectl delete namespace shop`)
		harness.Eventually(t, "the volumes are gone", a.Exits(0, []string{"kubectl", "get", "pv"}, "No resources"))
		var kept []struct {
			Volume, Claim, Node string
			Size                int64
			Deleted, Expires    time.Time
		}
		require.NoError(t, json.Unmarshal([]byte(a.Quorate(t, "volume", "list", "--node", b.Name, "-o", "json")), &kept))
		require.Len(t, kept, 1)
		require.Contains(t, kept[0].Claim, "shop/orders-web-")
		require.Positive(t, kept[0].Size)
		require.Equal(t, 7*24*time.Hour, kept[0].Expires.Sub(kept[0].Deleted))

		require.NoError(t, a.Exits(1, []string{"volume", "purge", kept[0].Volume, "mistyped"}, "nothing was erased")(t.Context()))
		require.Contains(t, a.Quorate(t, "volume", "purge", kept[0].Claim), "Erased 1.")
		left, err := os.ReadDir(b.Path("storage/.deleted"))
		require.NoError(t, err)
		require.Empty(t, left)

		recoverShop := []string{"history", "recover", "namespace/shop"}
		require.NoError(t, a.Exits(1, recoverShop, "THE DATA IS GONE", "--allow-empty-volumes", "refused 2")(t.Context()))
		require.NoError(t, a.Lacks("-n shop statefulset/web")(t.Context()))
		a.Quorate(t, append(recoverShop, "--allow-empty-volumes")...)
		harness.Eventually(t, "the other volume has its orders", orders(a))
		harness.Eventually(t, "the purged one is new", lab.Answers(shop(b), "hello from web-"))
		require.Error(t, orders(b)(t.Context()))
	})
}
