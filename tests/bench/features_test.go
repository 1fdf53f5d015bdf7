//go:build bench

package bench

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quorate.dev/quorate/tests/harness"
)

// features returns what is reached through an API. A change is timed from its request until it shows.
func (f *fleet) features(t *testing.T) []task {
	const etcdCluster = "/apis/quorate.dev/v1alpha1/etcdclusters/default"
	ctx, api := t.Context(), f.kube.RESTClient()
	read := func(check harness.Check) time.Duration { return timed(func() { require.NoError(t, check(ctx)) }) }
	change := func(request func() error, shows harness.Check) time.Duration {
		began := time.Now()
		require.NoError(t, request())
		return timeUntil(t, began, "the change shows", shows)
	}
	create := func(path, object string) func() error {
		return func() error {
			return api.Post().AbsPath(path).SetHeader("Content-Type", "application/yaml").Body([]byte(object)).Do(ctx).Error()
		}
	}
	hasMap := func(name string) harness.Check {
		return func(ctx context.Context) error {
			return api.Get().AbsPath("/api/v1/namespaces/default/configmaps", name).Do(ctx).Error()
		}
	}
	const configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: default}\n"
	chart := harness.Chart(t, "map", "1.0.0", map[string]string{"templates/map.yaml": fmt.Sprintf(configMap, "{{.Release.Name}}")})

	return []task{
		{"Reading EtcdCluster", func(int) time.Duration { return read(f.a.ConditionIs(t, "Progressing", "^False")) }},
		{"A change of its spec, until the status answers", func(int) time.Duration {
			var took time.Duration
			for _, paused := range []bool{true, false} {
				var changed metav1.PartialObjectMetadata
				began := time.Now()
				reply, err := api.Patch(types.MergePatchType).AbsPath(etcdCluster).Body(fmt.Appendf(nil, `{"spec": {"paused": %t}}`, paused)).DoRaw(ctx)
				require.NoError(t, cmp.Or(err, json.Unmarshal(reply, &changed)))
				took = max(took, timeUntil(t, began, "the status answers", f.a.EtcdClusterShows(t, "{.status.observedGeneration}", fmt.Sprintf("^%d$", changed.Generation))))
			}
			return took
		}},
		{"A server's `/metrics`", func(int) time.Duration {
			_, password := f.a.ReadToken(t, harness.FileMetricsToken)
			return read(func(ctx context.Context) error {
				status, _, err := f.a.GetWith(ctx, "/metrics", password)
				return cmp.Or(err, harness.Expect(status == http.StatusOK, "status %d", status))
			})
		}},
		{"The metrics API: all Nodes", func(int) time.Duration { return read(f.hasMetrics("nodes", f.nodes)) }},
		{"The metrics API: all Pods", func(int) time.Duration { return read(f.hasMetrics("pods", f.pods())) }},
		{"A new LoadBalancer, until it has its addresses", func(int) time.Duration {
			took := change(func() error { return f.createService(ctx, "new", corev1.ServiceTypeLoadBalancer, 9000, 0) }, f.isBalanced("new"))
			f.a.Quorate(t, "kubectl", "delete", "service", "new", "-n", fleetNamespace)
			return took
		}},
		{"A new manifest file, until it is applied", func(trial int) time.Duration {
			name := fmt.Sprint("manifest-", trial)
			began := time.Now()
			harness.WriteFile(t, f.a.Path("server/manifests/"+name+".yaml"), fmt.Sprintf(configMap, name))
			return timeUntil(t, began, "it is applied", hasMap(name))
		}},
		{"A new HelmChart, until it is installed", func(trial int) time.Duration {
			name := fmt.Sprint("chart-", trial)
			return change(create("/apis/helm.cattle.io/v1/namespaces/default/helmcharts", fmt.Sprintf(
				"apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: %s}\nspec: {chartContent: %s}", name, base64.StdEncoding.EncodeToString([]byte(chart)))), hasMap(name))
		}},
		{"Enrolling an agent", func(trial int) time.Duration {
			_, password := f.a.ReadToken(t, harness.FileAgentToken)
			joiner := harness.NewJoiner(fmt.Sprint("joiner-", trial), workerIP("198.19", largeFleet+trial))
			took := read(func(ctx context.Context) error { return joiner.Enrol(ctx, f.a, password) })
			// A rotation would wait for an agent that never runs, unless its Node is deleted.
			require.NoError(t, create("/api/v1/nodes", fmt.Sprintf("apiVersion: v1\nkind: Node\nmetadata: {name: %s}", joiner.Node))())
			f.a.DeleteNode(t, joiner.Node)
			harness.Eventually(t, "the agent is forgotten", func(context.Context) error {
				return harness.Expect(f.a.GetKey(t, "/quorate/node-passwords/"+joiner.Node) == "", "it is not")
			})
			return took
		}},
		{"Annotation to `removed-node-name`", func(int) time.Duration { return timeRemoval(t, f.a, f.c) }},
		{"Restart to voter, with its API server ready", func(int) time.Duration {
			took := timeRejoin(t, f.c)
			harness.Eventually(t, "the cluster is whole", f.a.Exits(0, []string{"status"}))
			return took
		}},
	}
}

// hasMetrics returns a Check that the metrics API has figures for so many objects.
func (f *fleet) hasMetrics(resource string, want int) harness.Check {
	return func(ctx context.Context) error {
		var list struct{ Items []struct{} }
		reply, err := f.kube.RESTClient().Get().AbsPath("/apis/metrics.k8s.io/v1beta1", resource).DoRaw(ctx)
		err = cmp.Or(err, json.Unmarshal(reply, &list))
		return cmp.Or(err, harness.Expect(len(list.Items) == want, "figures for %d %s of %d", len(list.Items), resource, want))
	}
}
