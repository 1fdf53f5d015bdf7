package pods

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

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
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: %q, imagePullPolicy: Never, volumeMounts: [{name: orders, mountPath: /orders}]}]
  volumeClaimTemplates: [{metadata: {name: orders}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: example.com/v1
kind: Teapot
metadata: {name: brown}
spec:
  cups: {{ .Values.cups }}
`, appImage),
}

const retainedVolume = `apiVersion: v1
kind: PersistentVolume
metadata: {name: orders}
spec: {storageClassName: local-path, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Retain, hostPath: {path: %q}}
`

// The commands are the README's.
func TestADeletedNamespaceServesAgain(t *testing.T) {
	t.Parallel()
	n := lab.NewNetwork(t, false)
	a, chart := n.Add(t, harness.Full), filepath.Join(n.Dir, "chart")
	a.Pods = true
	buildImage(t).place(t, a)
	a.Start(t)
	for name, text := range shopChart {
		harness.WriteFile(t, filepath.Join(chart, name), text)
	}
	volume := filepath.Join(n.Dir, "volume.yaml")
	harness.WriteFile(t, volume, fmt.Sprintf(retainedVolume, t.TempDir()))
	env := []string{"KUBECONFIG=" + a.Path(harness.FileKubeconfig), "HELM=" + harness.Tool(t, "helm"), "CHART=" + chart, "VOLUME=" + volume}
	sh := func(line string) string {
		r, err := a.Shell(t.Context(), `helm() { "$HELM" "$@"; }; kubectl() { quorate kubectl "$@"; }; `+line, env...)
		require.NoError(t, err)
		require.Zero(t, r.Code, "%s: %s%s", line, r.Stdout, r.Stderr)
		return r.Stdout
	}
	sh(`kubectl create -f "$VOLUME" && helm install shop "$CHART" --namespace shop --create-namespace`)
	port := sh(`kubectl -n shop get service web -o 'jsonpath={.spec.ports[0].nodePort}'`)
	serves := lab.Answers("http://"+a.IP.String()+":"+port, "hello from web-0")
	harness.Eventually(t, "the shop serves", serves)
	before := a.Revision(t)

	writer := a.StartWriter(t, 20)
	var output string
	for _, line := range harness.Blocks(t, "../README.md", "sh")["Undo a deletion"] {
		output += sh(line)
	}
	require.Regexp(t, `deleted +shop +statefulset/web`, output)
	require.Contains(t, output, "refused 0")
	harness.Eventually(t, "the shop serves again, on the same port", serves)
	writer.WaitMore(t, 5)
	writes := writer.Stop()
	require.Empty(t, writes.Failed())
	a.RequireStored(t, writes...)
	require.Equal(t, "Bound orders", sh(`kubectl -n shop get pvc orders-web-0 -o 'jsonpath={.status.phase} {.spec.volumeName}'`))

	// Helm applies on the server, and would report a conflict if it no longer managed that field.
	sh(`helm upgrade shop "$CHART" --namespace shop --set cups=8`)
	require.Equal(t, "8", sh(`kubectl -n shop get teapot brown -o 'jsonpath={.spec.cups}'`))
	require.Equal(t, "2", strings.Fields(sh(`helm list --namespace shop --no-headers`))[2], "the release's revision")

	past := a.OpenHistory(t, "--at", before)
	require.Contains(t, sh(`helm get manifest shop --namespace shop --kubeconfig `+past.Kubeconfig), "cups: 6")
}
