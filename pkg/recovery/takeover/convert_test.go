package takeover

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

func TestWhatK3sDidNotRunIsTheOperators(t *testing.T) {
	const service = `{"apiVersion":"v1","kind":"Service","metadata":{"finalizers":["service.kubernetes.io/load-balancer-cleanup"]},"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.1"}]}}}`
	for key, value := range map[string]string{
		"/registry/apiregistration.k8s.io/apiservices/v1beta1.metrics.k8s.io": "{}",
		"/registry/deployments/kube-system/coredns":                           "{}",
		"/registry/pods/kube-system/p":                                        `{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":"kube-system","labels":{"app":"local-path-provisioner"}}}`,
		"/registry/services/specs/default/shop":                               service,
		"/registry/helm.cattle.io/helmcharts/default/app":                     `{"apiVersion":"helm.cattle.io/v1","kind":"HelmChart","spec":{"failurePolicy":"reinstall"}}`,
	} {
		kept, err := converter{disabled: append([]config.Addon{coreDNS}, config.AllAddons...)}.convert(datastore.Key{Name: key, Value: []byte(value)})
		require.NoError(t, err)
		require.Equal(t, value, string(kept), key)
		replaced, err := converter{}.convert(datastore.Key{Name: key, Value: []byte(value)})
		require.NoError(t, err)
		require.NotEqual(t, value, string(replaced), key)
	}
}

func TestAVolumeIsNeverMadeEmpty(t *testing.T) {
	c := converter{oldRoots: []string{"/k3s/storage"}, newRoot: "/new"}
	for path, want := range map[string]string{"/k3s/storage/v": `"path":"/new/v","type":"Directory"`, "/k3s/storage2/v": `"path":"/k3s/storage2/v","type":"DirectoryOrCreate"`} {
		value, err := c.convert(datastore.Key{
			Name: volumesPrefix + "v", Value: []byte(`{"apiVersion":"v1","kind":"PersistentVolume","spec":{"hostPath":{"type":"DirectoryOrCreate","path":"` + path + `"}}}`),
		})
		require.NoError(t, err)
		require.Contains(t, string(value), want)
	}
}

func TestVersions(t *testing.T) {
	for minors, blocker := range map[[2]uint]string{{32, 33}: "Upgrade K3s to v1.33 first", {33, 34}: "", {37, 37}: "", {37, 38}: "Use a later quorate"} {
		var f findings
		judgeVersions(minors[0], minors[1], 37, &f)
		require.Equal(t, blocker == "", len(f.blockers) == 0, minors)
		require.Contains(t, strings.Join(f.blockers, ""), blocker)
	}
}

func TestOnlyK3sRulesGo(t *testing.T) {
	const kept = "*filter\n:FORWARD DROP [0:0]\n:DOCKER - [0:0]\n-A FORWARD -m comment --comment \"not KUBE-anything\" -j DOCKER\n"
	require.Equal(t, kept+"COMMIT", withoutK3s(kept+`:KUBE-FORWARD - [0:0]
-A FORWARD -m comment --comment "kubernetes forwarding rules" -j KUBE-FORWARD
-A KUBE-FORWARD -j ACCEPT
-A FORWARD -m comment --comment "flanneld forward" -j FLANNEL-FWD
-A FORWARD -m comment --comment "rule to explicitly ACCEPT traffic that comply to network policies" -m mark --mark 0x20000/0x20000 -j ACCEPT
COMMIT`))
}
