package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"quorate.dev/quorate/pkg/kube/objects"
	"quorate.dev/quorate/tests/harness"
)

// operator types commands on a server's host.
type operator struct{ *harness.Server }

// do runs a quorate command that must succeed. Its words are split at spaces, and more are added as they are.
func (o operator) do(t *testing.T, line string, more ...string) string {
	t.Helper()
	return o.Quorate(t, append(strings.Fields(line), more...)...)
}

func (o operator) expect(t *testing.T, code int, line string, phrases ...string) {
	t.Helper()
	require.NoError(t, o.Exits(code, strings.Fields(line), phrases...)(t.Context()))
}

func (o operator) await(t *testing.T, line string, phrases ...string) {
	t.Helper()
	harness.Eventually(t, line, o.Exits(0, strings.Fields(line), phrases...))
}

func (o operator) apply(t *testing.T, manifest string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "manifest.yaml")
	harness.WriteFile(t, path, manifest)
	o.do(t, "kubectl apply -f", path)
}

// field reads a field of an object in the namespace shop.
func (o operator) field(t *testing.T, object, path string) string {
	t.Helper()
	return o.do(t, "kubectl -n shop get --show-managed-fields "+object+" -o", "jsonpath={"+path+"}")
}

// needsLiveCluster holds all that would make an API server call an address.
const needsLiveCluster = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: leases}
webhooks:
  - name: leases.example.com
    clientConfig: {url: "https://%[1]s"}
    rules: [{apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: ["*"], resources: [leases]}]
    objectSelector: {matchLabels: {apiserver.kubernetes.io/identity: kube-apiserver}}
    failurePolicy: Ignore
    sideEffects: None
    admissionReviewVersions: [v1]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kettles.example.org}
spec:
  group: example.org
  scope: Cluster
  names: {kind: Kettle, plural: kettles}
  conversion: {strategy: Webhook, webhook: {clientConfig: {url: "https://%[1]s"}, conversionReviewVersions: [v1]}}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.example.net}
spec: {group: example.net, version: v1, groupPriorityMinimum: 100, versionPriority: 1, service: {namespace: shop, name: web}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: everybody}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: Group, name: "system:authenticated"}]
---
apiVersion: v1
kind: Pod
metadata: {name: placed}
spec: {nodeName: a, containers: [{name: web, image: "web:1"}]}
`

func TestWhatWasDeletedIsFoundAndBroughtBack(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	// With deltas this rare, all that is found was saved because a command asked for it.
	cluster.Flags = []string{"--secrets-encryption", "--etcd-snapshot-delta-period=1h", "--disable=local-storage"}
	cluster.Grow(t, harness.Full)
	a := operator{cluster.Servers[0]}
	pin := base64.StdEncoding.EncodeToString([]byte("open-sesame"))

	a.apply(t, harness.ReadFile(t, "shop/teapots.yaml"))
	a.await(t, "kubectl get teapots")
	shop, _ := filepath.Abs("shop/shop.yaml")
	a.await(t, "kubectl apply -f "+shop) // it may race with the controller that makes the default account
	a.apply(t, fmt.Sprintf(lid, a.field(t, "teapot/brown", ".metadata.uid")))
	a.await(t, "kubectl -n shop get job/opening pvc/orders", "Complete", "Bound")
	a.await(t, "kubectl -n shop get pods", "web-", "stocktaking-")
	// The claim is from before there was a default class.
	a.Apply(t, "{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/disks, metadata: {name: later, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}")
	opened := a.Revision(t)

	harness.Step(t, "the names of kinds are the API server's", func(t *testing.T) { requireKindsKnown(t, a.Server) })

	harness.Step(t, "an edit is found, shown and rolled back", func(t *testing.T) {
		a.do(t, "kubectl -n shop patch configmap prices -p", `{"data": {"tea": "300", "cake": "1"}}`)
		a.do(t, "kubectl -n shop patch secret till -p", `{"stringData": {"pin": "shut-sesame"}}`)
		log := a.HistoryLog(t, "cm", "prices")
		require.Len(t, log.Changes, 2)
		require.Equal(t, "created kubectl-client-side-apply updated kubectl-patch",
			fmt.Sprint(log.Changes[0].Verb, " ", log.Changes[0].Manager, " ", log.Changes[1].Verb, " ", log.Changes[1].Manager))
		require.Len(t, a.HistoryLog(t, "secrets", "-n", "shop", "--since", opened).Changes, 1)
		// Controllers may have written there too.
		require.Len(t, harness.Grep(a.do(t, "history log -n shop --since", opened), "kubectl-"), 2)
		require.Greater(t, len(a.HistoryLog(t, "deploy/web", "--all").Changes), len(a.HistoryLog(t, "deploy/web").Changes))
		require.NotRegexp(t, `(?m) (lease|event)/`, a.do(t, "history log"))
		a.expect(t, 0, "history log tp", "teapots.example.com/brown")
		a.expect(t, 0, "history show crd/teapots.example.com", "apiVersion: apiextensions.k8s.io/v1\n")
		a.expect(t, 0, "history show cm/prices -n shop --at "+opened, `tea: "3"`)

		diff := a.do(t, "history diff -n shop --at", opened)
		require.Contains(t, diff, "-  tea: \"3\"\n+  cake: \"1\"\n+  tea: \"300\"\n")
		require.Contains(t, diff, "+  pin: (hidden, 11 bytes, changed)")
		require.NotRegexp(t, "sesame|"+pin, diff+a.do(t, "history show secret/till -n shop --at", opened))
		a.expect(t, 0, "history show secret/till -n shop --show-secrets --at "+opened, "pin: "+pin)

		a.expect(t, 1, "history recover cm/prices -n shop", "no deletion", "--overwrite")
		a.expect(t, 0, "history recover cm/prices -n shop --at "+opened, "differs", "Restored 0")
		a.expect(t, 0, "history recover ns/shop --overwrite --at "+opened, "Restored 2")
		require.JSONEq(t, `{"tea": "3"}`, a.field(t, "cm/prices", ".data"))
	})

	harness.Step(t, "mistakes get their remedy", func(t *testing.T) {
		a.expect(t, 1, "history log teacups", `no kind called "teacups"`)
		a.expect(t, 1, "history show cm/prices", "there was no configmap/prices -n default", "which namespace")
		a.expect(t, 1, "history show cm/prices -n shop --at 24h", "before the oldest snapshot")
		a.expect(t, 1, "history show cm/prices -n shop --at yesterday", "--at", "10m")
		a.expect(t, 1, "history log --from "+t.TempDir(), "holds no backups")
		a.expect(t, 1, "history recover node/a --overwrite --at "+opened, "could change etcd's members")
		a.expect(t, 1, "history open --write-kubeconfig "+a.Path(harness.FileKubeconfig), "exists")
	})

	harness.Step(t, "a namespace comes back as it was", func(t *testing.T) {
		const addresses = ".spec['clusterIP','ports']"
		web := a.field(t, "service/web", addresses)
		a.do(t, "kubectl delete namespace shop --wait=false")
		a.expect(t, 0, "history log --deleted ns", "deleted", "namespace/shop")
		a.expect(t, 0, "history recover ns/shop --dry-run", "create ", "deployment/web", "Nothing was changed")
		a.do(t, "kubectl wait --for=delete namespace/shop --timeout=60s")
		a.do(t, "kubectl create service nodeport squatter --tcp=80 --node-port=30099")
		a.expect(t, 1, "history recover cm/prices -n shop", "namespace/shop is gone")

		out := a.do(t, "history recover namespace/shop")
		require.Regexp(t, `(?m)^skip +shop +job/opening +it had finished`, out)
		require.Regexp(t, `(?m)^skip +shop +replicaset/web-\w+ +it is left to deployment/web`, out)
		require.Contains(t, out, "Note on service/admin -n shop: it gets another node port, as service/squatter -n default has 30099")
		require.Equal(t, web, a.field(t, "service/web", addresses))
		require.Equal(t, pin, a.field(t, "secret/till", ".data.pin"))
		require.Equal(t, "registry", a.field(t, "sa/default", ".imagePullSecrets[0].name"))
		require.Equal(t, a.field(t, "teapot/brown", ".metadata.uid"), a.field(t, "cm/lid", ".metadata.ownerReferences[0].uid"))
		require.Equal(t, "kubectl-client-side-apply", a.field(t, "cm/prices", ".metadata.managedFields[*].manager"))
		a.await(t, "kubectl -n shop get pvc/orders --no-headers", "Bound")
		a.await(t, "kubectl -n shop get pods", "web-", "stocktaking-")
		a.expect(t, 0, "history recover namespace/shop", "Restored 0")
	})

	harness.Step(t, "a CRD comes back with its objects, and theirs", func(t *testing.T) {
		a.do(t, "kubectl delete crd teapots.example.com --wait=false")
		a.expect(t, 0, "history recover crd/teapots.example.com", "Restored 3")
		require.Equal(t, "6", a.field(t, "teapot/brown", ".spec.cups"))
		require.Equal(t, a.field(t, "teapot/brown", ".metadata.uid"), a.field(t, "cm/lid", ".metadata.ownerReferences[0].uid"))
	})

	webhook, err := net.Listen("tcp", a.Addr(8443))
	require.NoError(t, err)
	defer func() { _ = webhook.Close() }()
	var calls atomic.Int32
	go func() {
		for conn, err := webhook.Accept(); err == nil; conn, err = webhook.Accept() {
			calls.Add(1)
			_ = conn.Close()
		}
	}()
	a.apply(t, fmt.Sprintf(needsLiveCluster, webhook.Addr()))
	a.await(t, "kubectl get kettles.v1.example.org")
	a.apply(t, "apiVersion: example.org/v1\nkind: Kettle\nmetadata: {name: copper}")
	harness.Eventually(t, "the live API server calls the webhook", func(context.Context) error { return harness.Expect(calls.Load() > 0, "no call") })
	a.do(t, "etcd-snapshot save") // unlike the first, it has come far in raft's log
	last := a.Revision(t)
	a.do(t, "kubectl -n shop delete configmap prices")
	a.Stop(t)
	calls.Store(0)

	harness.Step(t, "with the cluster down, a past moment is served, and can only be read", func(t *testing.T) {
		a.expect(t, 0, "history log --deleted cm/prices --since "+last, "deleted", "No history after")
		a.expect(t, 1, "history recover cm/prices -n shop", "does not answer")
		files := func() []string { return slices.Sorted(maps.Keys(harness.Fingerprint(t, a.DataDir))) }
		before := files()
		past := a.OpenHistory(t, "--at", last)
		require.Contains(t, past.Output, "The API v1.example.net is left out")
		kubectl := "kubectl --kubeconfig " + past.Kubeconfig
		a.expect(t, 0, kubectl+" -n shop get all,cm,teapots,kettles", "deployment.apps/web", "configmap/prices", "brown", "copper")
		a.expect(t, 0, kubectl+" -n shop get secret till -o yaml", pin)
		a.expect(t, 0, kubectl+" api-resources", "teapots")
		a.expect(t, 1, kubectl+" -n shop delete configmap lid", "Forbidden")
		a.expect(t, 1, kubectl+" auth can-i delete pods", "no")
		a.expect(t, 1, kubectl+" logs placed", "history-cannot-reach-the-live-cluster")
		require.Zero(t, calls.Load())

		// Not even a kill leaves a copy, and the next run takes the kubeconfig over.
		past.End(syscall.SIGKILL)
		require.Equal(t, before, files())
		past = a.OpenHistory(t)
		a.expect(t, 1, kubectl+" -n shop get configmap prices", "NotFound")
		require.Zero(t, past.End(syscall.SIGINT))
		require.NoFileExists(t, past.Kubeconfig)
	})

	harness.Step(t, "another host needs the token for Secrets alone", func(t *testing.T) {
		elsewhere, show := operator{cluster.Add(t, harness.EtcdOnly)}, "history show -n shop --from "+a.Path(snapshotDir)
		token, _ := a.ReadToken(t, harness.FileToken)
		elsewhere.expect(t, 0, show+" deploy/web", "image: web:1")
		elsewhere.expect(t, 1, show+" secret/till", "--token")
		elsewhere.expect(t, 0, show+" secret/till --show-secrets --token "+token, pin)
	})

	harness.Step(t, "what a restore dropped is found, and comes back", func(t *testing.T) {
		a.Restore(t, a.Path(snapshotDir), "--cluster-reset-restore-to", opened)
		a.Start(t)
		harness.Eventually(t, "the restore is in the log", a.Exits(0, []string{"history", "log", "service/squatter"}, "was reset or restored", "in the gap"))
		refusal, err := a.Try(t.Context(), "history", "recover", "service/squatter")
		require.NoError(t, err)
		require.Regexp(t, `went in a gap.*give --at \d+ `, refusal.Stderr)
		a.expect(t, 0, "history recover service/squatter "+regexp.MustCompile(`--at \d+`).FindString(refusal.Stderr), "another node port", "Restored 1")
	})
}

const lid = `apiVersion: v1
kind: ConfigMap
metadata: {name: lid, namespace: shop, ownerReferences: [{apiVersion: example.com/v1, kind: Teapot, name: brown, uid: %s}]}`

// requireKindsKnown holds the table of built-in kinds to the API server's discovery, and to the keys that it writes.
func requireKindsKnown(t *testing.T, s *harness.Server) {
	lists, err := s.Kube(t).Discovery().ServerPreferredResources()
	require.NoError(t, err)
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		// events.k8s.io is another view of the core group's Events.
		if slices.Contains([]string{"example.com", "quorate.dev", "helm.cattle.io", "events.k8s.io"}, version.Group) {
			continue
		}
		for _, r := range slices.DeleteFunc(list.APIResources, func(r metav1.APIResource) bool {
			return !slices.Contains(r.Verbs, "watch") || r.Name == "componentstatuses"
		}) {
			kind, _ := objects.BuiltIn(version.WithResource(r.Name).GroupResource())
			require.Equal(t, fmt.Sprint(r.Kind, r.Namespaced, r.ShortNames), fmt.Sprint(kind.Name, kind.Namespaced, kind.Aliases))
		}
	}
	keys, err := s.Etcdctl(t.Context(), "get", "--prefix", "--keys-only", objects.Root)
	require.NoError(t, err)
	for key := range strings.FieldsSeq(keys) {
		if r, ok := objects.ParseKey(key); ok {
			require.Equal(t, key, r.Key())
		} else {
			require.Regexp(t, "^/registry/(ranges|masterleases|peerserverleases)/", key)
		}
	}
}

func TestAnInterruptedRecoveryIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.UseFailpoints(t)
	cluster.Grow(t, harness.EtcdAndAPI)
	a := operator{cluster.Servers[0]}
	a.apply(t, harness.ReadFile(t, "shop/teapots.yaml"))
	a.await(t, "kubectl get teapots")
	a.apply(t, "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n---\napiVersion: example.com/v1\nkind: Teapot\nmetadata: {name: brown, namespace: shop}")
	a.apply(t, fmt.Sprintf(lid, a.field(t, "teapot/brown", ".metadata.uid")))
	a.do(t, "kubectl -n shop delete teapot/brown configmap/lid")

	// The ConfigMap comes first, and cannot name its owner yet.
	cluster.Arm(t, "recover-written")
	a.expect(t, -1, "history recover tp/brown -n shop")
	require.Empty(t, a.field(t, "cm/lid", ".metadata.ownerReferences"))
	a.expect(t, 0, "history recover tp/brown -n shop", "an earlier run was interrupted", "Restored 2")
	require.Equal(t, a.field(t, "teapot/brown", ".metadata.uid"), a.field(t, "cm/lid", ".metadata.ownerReferences[0].uid"))
}
