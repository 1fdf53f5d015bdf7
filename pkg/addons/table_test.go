package addons

import (
	"net/netip"
	"path"
	"strings"
	"testing"

	"github.com/rancher/wrangler/v3/pkg/yaml"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
)

func TestTheTable(t *testing.T) {
	cfg := &config.Server{}
	cfg.Network.ClusterDomain, cfg.Network.ClusterDNS = "cluster.local", []netip.Addr{netip.MustParseAddr("10.43.0.10")}
	m := NewManager(Values{Config: cfg, Cluster: &cluster.Cluster{}})

	sets := append(m.basics(), m.dns())
	var names []string
	for _, set := range sets {
		names = append(names, set.Name)
	}
	require.Equal(t, []string{"node-policy", "crds", "size-policy", "helm-authors", "flannel", "coredns"}, names, "deployed objects bear these names")

	var words []config.Addon
	for _, r := range m.table() {
		words, sets = append(words, r.word), append(sets, m.objectsOf(r.word, false, r.objects([]model.Server{a})))
	}
	require.ElementsMatch(t, config.AllAddons, words)

	owners := map[string]string{}
	for _, set := range sets {
		objects, err := yaml.UnmarshalWithJSONDecoder[*unstructured.Unstructured](strings.NewReader(set.YAML))
		require.NoError(t, err, set.Name)
		require.NotEmpty(t, objects, set.Name)
		for _, o := range objects {
			name := path.Join(o.GetKind(), o.GetNamespace(), o.GetName())
			require.Empty(t, owners[name], "%s would take turns over %s", set.Name, name)
			owners[name] = set.Name
		}
	}
	require.Equal(t, "coredns", owners["Deployment/kube-system/coredns"], "coredns.IsReplaced goes by it")
}
