package e2e

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

const (
	denyAll = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: deny}\nspec: {podSelector: {}}"
	// ownMetrics is how an operator's metrics-server announces itself.
	ownMetrics = `apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec: {group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: kube-system, name: metrics-server}}`
	metricsService = "apiservice/v1beta1.metrics.k8s.io"
)

func TestAddonsAreTurnedOnAndOff(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdAndAPI, harness.EtcdAndAPI, harness.EtcdOnly)
	a, b, c := cluster.Three()
	const all = "Add-ons: helm-controller, local-storage, metrics-server, network-policy, servicelb\n"
	harness.Eventually(t, "a new cluster has all", a.Exits(0, status, all))
	harness.Eventually(t, "the class is the default", a.Exits(0, []string{"kubectl", "get", "storageclass"}, "local-path (default)"))

	a.Apply(t, `apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, annotations: {volume.kubernetes.io/selected-node: gone, volume.kubernetes.io/storage-provisioner: rancher.io/local-path}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}`)
	harness.Eventually(t, "a claim does not wait for a Node that is gone", a.Shows("pvc/data", `[{.metadata.annotations.volume\.kubernetes\.io/selected-node}]`, "[]"))

	harness.Step(t, "the metrics API is there while any server is", func(t *testing.T) {
		a.Kill(t)
		harness.Eventually(t, "b answers", b.Exits(0, []string{"kubectl", "get", "--raw", "/apis/metrics.k8s.io/v1beta1/nodes"}, "NodeMetricsList"))
		require.NoError(t, b.Exits(0, []string{"kubectl", "api-resources", "--api-group", "metrics.k8s.io"}, "PodMetrics")(t.Context()))
		require.NoError(t, b.Exits(1, []string{"kubectl", "get", "--as", "nobody", "podmetrics"}, "Forbidden")(t.Context()))
		// The phrase is Kubernetes's, and no test provokes it. So see that the binary can still say it.
		const openAPI = "OpenAPI spec"
		require.NoError(t, exec.Command("grep", "-qF", "loading "+openAPI+" for %q failed", b.Binary).Run())
		require.Empty(t, harness.Grep(b.Log(), openAPI))
		a.Start(t)
	})

	harness.Step(t, "an operator's own object is left alone, and neither it nor an export stops an add-on", func(t *testing.T) {
		for _, object := range []string{"clusterrole/quorate:network-policy", "validatingadmissionpolicy/quorate-servicelb-ports"} {
			a.Apply(t, a.Quorate(t, "kubectl", "get", object, "-o", "yaml"))
		}
		a.Quorate(t, "kubectl", "patch", "clusterrole/quorate:network-policy", "--type=merge", "-p", `{"rules": []}`)
		a.Apply(t, ownMetrics)
		harness.Eventually(t, "the edit is undone", a.Shows("clusterrole/quorate:network-policy", "{.rules}", "networkpolicies"))
		harness.Eventually(t, "status says so", a.Exits(0, status, all, "add-on metrics-server is on, but APIService v1beta1.metrics.k8s.io is no longer quorate's"))
		require.NoError(t, a.Shows(metricsService, "{.spec.service.name}", "metrics-server")(t.Context()))
	})

	harness.Step(t, "a new server turns nothing off", func(t *testing.T) {
		d := cluster.Add(t, harness.EtcdOnly)
		for _, word := range []string{"network-policy", "coredns"} {
			d.Flags = []string{"--disable", word}
			harness.RequireRefused(t, d, "this server has --disable "+word+", and the cluster runs that")
		}
	})

	// warns checks what the author of a policy is told.
	warns := func(s *harness.Server, want string) harness.Check {
		return func(ctx context.Context) error {
			r, err := s.Shell(ctx, `quorate kubectl create --dry-run=server -f - <<<"$objects"`, "objects="+strings.Replace(denyAll, "deny", "other", 1))
			return harness.Expect(err == nil && r.Code == 0 && strings.Contains(r.Stderr, want) && (want != "" || r.Stderr == ""), "%v %v", r, err)
		}
	}
	require.NoError(t, warns(a, "")(t.Context()))

	a.Apply(t, denyAll+"\n---\n"+helmChart("app", inline(settingsChart(t, "1.0.0"))))
	harness.Eventually(t, "the chart is installed", a.Shows("helmchart/app", "{.status.conditions}", "Deployed"))
	dnsUID := []string{"kubectl", "get", "-n", "kube-system", "deployment/coredns", "-o", "jsonpath={.metadata.uid}"}
	dns := a.Quorate(t, dnsUID...)
	harness.Step(t, "one server's --disable removes all but users' data", func(t *testing.T) {
		c.Flags = []string{"--disable", "coredns,local-storage,metrics-server,servicelb", "--disable-network-policy", "--disable-helm-controller"}
		c.Restart(t)
		for _, object := range []string{"storageclass/local-path", "clusterrole/quorate:network-policy", "validatingadmissionpolicy/quorate-servicelb-ports"} {
			harness.Eventually(t, object+" is gone", a.Lacks(object))
		}
		harness.Eventually(t, "the HelmChart can be deleted", a.Shows("helmchart/app", "[{.metadata.finalizers}]", "[]"))
		a.Quorate(t, "kubectl", "get", "configmap/app", metricsService)
		harness.Eventually(t, "status mentions the policy", a.Exits(0, status, "quorate does not enforce them", "restart c without --disable network-policy"))
		require.NotContains(t, a.Quorate(t, "status"), "Add-ons")
		harness.Eventually(t, "its author is told", warns(a, "quorate does not enforce this NetworkPolicy; unless other software does, restart c without"))
		require.NoError(t, a.Exits(0, status, "CoreDNS is left as it is")(t.Context()))
		require.Equal(t, dns, a.Quorate(t, dnsUID...), "CoreDNS goes only when all servers disable it")
	})

	harness.Step(t, "a copy, without that server, keeps them off until it is told otherwise", func(t *testing.T) {
		snapshot, x := saveSnapshot(t, a), harness.New(t).Add(t, harness.EtcdAndAPI)
		x.Token, _ = a.ReadToken(t, harness.FileToken)
		x.Restore(t, snapshot, "--cluster-reset-copy")
		x.Flags = []string{"--enable", "servicelb"}
		x.Start(t)
		harness.Eventually(t, "one is on", func(ctx context.Context) error {
			r, err := x.Try(ctx, "status")
			return harness.Expect(err == nil && len(harness.Grep(r.Stdout, "Add-ons: servicelb")) == 1, "%v %v", r, err)
		})
		require.NoError(t, x.Lacks("storageclass/local-path")(t.Context()))
		harness.Eventually(t, "a policy's author is told", warns(x, "--enable network-policy"))
		x.Quorate(t, "kubectl", "delete", "networkpolicies", "--all", "--all-namespaces")
		harness.Eventually(t, "without policies, enforcing them changes nothing", x.Exits(0, status, "Add-ons: network-policy, servicelb"))
	})

	harness.Step(t, "without the flag they are back, and take no other class's place", func(t *testing.T) {
		a.Apply(t, "apiVersion: storage.k8s.io/v1\nkind: StorageClass\nprovisioner: example.com/disks\nmetadata: {name: disks, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}")
		c.Flags = nil
		c.Restart(t)
		harness.Eventually(t, "an operator's object keeps one from starting",
			a.Exits(0, status, "add-on metrics-server stays off, because APIService v1beta1.metrics.k8s.io is not quorate's"))
		require.NoError(t, a.Lacks("-n kube-system service/quorate-metrics")(t.Context()))
		a.Quorate(t, "kubectl", "delete", metricsService)
		harness.Eventually(t, "all run", a.Exits(0, status, all))
		harness.Eventually(t, "nobody is warned", warns(a, ""))
		require.Len(t, harness.Grep(a.Quorate(t, "kubectl", "get", "storageclass"), "(default)"), 1)
		harness.Eventually(t, "the HelmChart is looked after", a.Shows("helmchart/app", "{.metadata.finalizers}", "quorate.dev/helm-release"))
		require.Len(t, harness.Lines(a.Helm(t, "history app")), 2, "a heading, and the one revision")
	})
}
