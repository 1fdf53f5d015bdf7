package e2e

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// outwardObjects reach outside the cluster. The webhooks are at the address %[1]s.
const outwardObjects = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Delete, csi: {driver: disks.example.com, volumeHandle: production}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: disk}
spec: {attacher: disks.example.com, nodeName: worker, source: {persistentVolumeName: disk}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: app}
---
apiVersion: v1
kind: Pod
metadata: {name: pinned}
spec: {nodeName: a, serviceAccountName: app, containers: [{name: app, image: app}]}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template: {metadata: {labels: {app: app}}, spec: {serviceAccountName: app, containers: [{name: app, image: app}]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: outside}
webhooks:
- name: outside.example.com
  clientConfig: {url: "https://%[1]s/"}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  objectSelector: {matchLabels: {checked: "yes"}}
  sideEffects: None
  admissionReviewVersions: [v1]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Thing, plural: things}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: "https://%[1]s/"}}}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: v1
kind: Service
metadata: {name: outside}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.outside.example.com}
spec: {group: outside.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: outside, port: %[2]d}}
`

// countCalls listens on the loopback address, and hangs up on every caller.
func countCalls(t *testing.T) (address *net.TCPAddr, calls *atomic.Int32) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	calls = &atomic.Int32{}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			calls.Add(1)
			_ = conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr), calls
}

func TestACopyHoldsItsWorkloadsUntilTheOperatorStartsThem(t *testing.T) {
	t.Parallel()
	a := harness.Start(t, harness.EtcdAndAPI).Servers[0]
	outside, calls := countCalls(t)
	start := []string{"copy", "start-workloads"}
	a.Apply(t, fmt.Sprintf(outwardObjects, outside, outside.Port))
	require.NoError(t, a.Exits(1, start, "is no copy")(t.Context()))
	create := func(object, phrase string) harness.Check {
		return func(ctx context.Context) error {
			r, err := a.Shell(ctx, `quorate kubectl create -f - <<<"$object"`, "object=---\n"+object)
			return harness.Expect(err == nil && strings.Contains(r.Stdout+r.Stderr, phrase), "%v %v", r, err)
		}
	}
	const (
		held    = "its workloads are held"
		checked = `{apiVersion: v1, kind: ConfigMap, metadata: {generateName: checked-, labels: {checked: "yes"}}}`
	)

	// Its disk now stands for a clone, on which the Node keeps its name.
	a.Stop(t)
	harness.WriteFile(t, a.Path("agent/pod-manifests/vip.yaml"), "the source's")
	result := a.RunWith(t, "--cluster-reset", "--cluster-reset-copy")
	require.Contains(t, result.Stdout, "quorate copy start-workloads", result.Stderr)
	require.NoFileExists(t, a.Path("agent/pod-manifests/vip.yaml"))
	calls.Store(0)
	a.Start(t)
	a.Stop(t)
	a.Role = harness.Full
	a.Start(t)

	harness.Step(t, "it cannot detach or delete the source's disks", func(t *testing.T) {
		require.NoError(t, a.Lacks("volumeattachment/disk")(t.Context()))
		require.NoError(t, a.Shows("pv/disk", "{.spec.persistentVolumeReclaimPolicy} {.spec.csi.volumeHandle}", "Retain production")(t.Context()))
	})
	harness.Step(t, "it has no Pod and calls nobody, also after a restart", func(t *testing.T) {
		harness.Eventually(t, "status says so", a.Exits(0, status, held, "quorate copy start-workloads"))
		harness.Eventually(t, "the ReplicaSet gets no Pod", a.Shows("replicaset/app", "{.status.conditions[*].message}", held))
		require.Empty(t, a.Quorate(t, "kubectl", "get", "pods", "-A", "-o", "name"))
		require.NoError(t, create(`{apiVersion: batch/v1, kind: Job, `+
			`metadata: {name: nightly-1, ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: nightly, uid: "1", controller: true}]}, `+
			`spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}`, held)(t.Context()))
		require.NoError(t, create(checked, "created")(t.Context()))
		require.NoError(t, create(`{apiVersion: example.com/v2, kind: Thing, metadata: {name: converted}}`, held)(t.Context()))
		harness.Eventually(t, "the aggregated API is not asked", a.Shows("apiservice/v1.outside.example.com", "{.status.conditions[*].message}", held))
		require.Zero(t, calls.Load())
	})
	harness.Step(t, "one command lets them run", func(t *testing.T) {
		require.Contains(t, a.Quorate(t, start...), "The workloads may run")
		harness.Eventually(t, "the ReplicaSet has its Pod", a.Exits(0, []string{"kubectl", "get", "pods", "-o", "name"}, "pod/app-"))
		harness.Eventually(t, "the webhook is called", create(checked, "failed calling webhook"))
		require.NotZero(t, calls.Load())
		require.Contains(t, a.Quorate(t, start...), "are not held")
		r, err := a.Try(t.Context(), status...)
		require.NoError(t, err)
		require.NotContains(t, r.Stdout, held)
	})
}
