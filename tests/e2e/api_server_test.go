package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/handler3"

	"quorate.dev/quorate/tests/harness"
)

// TestTheLighterAPIServerLacksNothing covers what quorate does in place of upstream, to start sooner and to idle cheaply.
func TestTheLighterAPIServerLacksNothing(t *testing.T) {
	t.Parallel()
	a := harness.New(t).Add(t, harness.EtcdAndAPI)
	a.Flags = []string{"--advertise-address", "192.0.2.77"}
	a.Start(t)
	kubectl := func(t *testing.T, args ...string) string {
		return a.Quorate(t, append([]string{"kubectl"}, args...)...)
	}

	harness.Step(t, "it serves OpenAPI for its own types and for CRDs", func(t *testing.T) {
		require.Contains(t, kubectl(t, "explain", "deployment.spec.replicas"), "Number of desired pods")
		harness.Eventually(t, "v2 has both", func(ctx context.Context) error {
			var v2 struct{ Definitions map[string]json.RawMessage }
			data, err := a.Kube(t).RESTClient().Get().AbsPath("/openapi/v2").DoRaw(ctx)
			_ = json.Unmarshal(data, &v2)
			return harness.Expect(v2.Definitions["io.k8s.api.core.v1.Pod"] != nil && v2.Definitions["dev.quorate.v1alpha1.EtcdCluster"] != nil, "%d definitions; %v", len(v2.Definitions), err)
		})
		var index handler3.OpenAPIV3Discovery
		require.NoError(t, json.Unmarshal([]byte(kubectl(t, "get", "--raw", "/openapi/v3")), &index))
		client, err := rest.HTTPClientFor(a.RESTConfig(t))
		require.NoError(t, err)
		reply, err := client.Get(a.URL(harness.APIPort) + "/openapi/v3/apis/apps/v1?hash=stale")
		require.NoError(t, err)
		defer func() { _ = reply.Body.Close() }()
		require.Equal(t, http.StatusOK, reply.StatusCode)
		require.Equal(t, index.Paths["apis/apps/v1"].ServerRelativeURL, reply.Request.URL.RequestURI())
		require.Contains(t, reply.Header.Get("Cache-Control"), "immutable")
	})
	harness.Step(t, "it stays in the kubernetes Service without a write", func(t *testing.T) {
		const key = "/registry/masterleases/192.0.2.77"
		etcd := a.Etcd(t)
		before, err := etcd.Get(t.Context(), key)
		require.NoError(t, err)
		require.Len(t, before.Kvs, 1)
		last := int64(1 << 30)
		harness.Eventually(t, "its lease is renewed", func(ctx context.Context) error {
			lease, err := etcd.TimeToLive(ctx, clientv3.LeaseID(before.Kvs[0].Lease))
			if err != nil {
				return err
			}
			renewed := lease.TTL > last
			last = lease.TTL
			return harness.Expect(renewed, "it has %d s left", last)
		})
		after, err := etcd.Get(t.Context(), key)
		require.NoError(t, err)
		require.Equal(t, before.Kvs[0].ModRevision, after.Kvs[0].ModRevision)
		peers, err := etcd.Get(t.Context(), "/registry/peerserverleases/", clientv3.WithPrefix())
		require.NoError(t, err)
		require.Empty(t, peers.Kvs)

		_, err = etcd.Delete(t.Context(), key)
		require.NoError(t, err)
		harness.Eventually(t, "a key that was deleted comes back", func(context.Context) error { return harness.Expect(a.GetKey(t, key) != "", "it is missing") })
	})
	harness.Step(t, "a start mends the default roles, but for those that opt out", func(t *testing.T) {
		kubectl(t, "delete", "clusterrole/system:heapster", "clusterrolebinding/system:basic-user")
		kubectl(t, "delete", "-n", "kube-public", "role/system:controller:bootstrap-signer", "rolebinding/system:controller:bootstrap-signer")
		kubectl(t, "patch", "clusterrole/system:node-bootstrapper", "-p", `{"rules": []}`)
		kubectl(t, "patch", "clusterrolebinding/system:monitoring", "-p",
			`{"subjects": [], "metadata": {"annotations": {"rbac.authorization.kubernetes.io/autoupdate": "false"}}}`)
		a.Restart(t)
		kubectl(t, "get", "clusterrole/system:heapster", "clusterrolebinding/system:basic-user", "priorityclass/system-node-critical", "priorityclass/system-cluster-critical")
		kubectl(t, "get", "-n", "kube-public", "role/system:controller:bootstrap-signer", "rolebinding/system:controller:bootstrap-signer")
		require.Contains(t, kubectl(t, "get", "clusterrole/system:node-bootstrapper", "-o", "jsonpath={.rules}"), "certificatesigningrequests")
		require.Empty(t, kubectl(t, "get", "clusterrolebinding/system:monitoring", "-o", "jsonpath={.subjects}"))
		a.WaitLog(t, "Binding system:monitoring has opted out")
		require.Contains(t, kubectl(t, "get", "--raw", "/readyz?verbose"), "[+]poststarthook/rbac/bootstrap-roles ok")
	})
	harness.Step(t, "a binding that upstream makes from another is still made so", func(t *testing.T) {
		kubectl(t, "delete", "clusterrolebinding/system:public-info-viewer")
		kubectl(t, "label", "clusterrolebinding/system:discovery", "copied=yes")
		a.Restart(t)
		require.Equal(t, "yes", kubectl(t, "get", "clusterrolebinding/system:public-info-viewer", "-o", "jsonpath={.metadata.labels.copied}"))
	})
}
