package takeover

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/rancher/wrangler/v3/pkg/apply"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	helpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/addons/helmchart"
	"quorate.dev/quorate/pkg/addons/localpath"
	helm "quorate.dev/quorate/pkg/apis/helm/v1"
	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/kube/objects"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

// coreDNS stands beside the add-ons' words.
const coreDNS config.Addon = "coredns"

// leftovers are the keys that are not carried over, as patterns of path.Match below /registry/. Those under a
// word go only if K3s ran that part, as the names are otherwise the operator's. Kubernetes deletes what they own.
var leftovers = map[config.Addon][]string{
	"": {
		"health", "masterleases/*", "k3s.cattle.io/etcdsnapshotfiles/*",
		"leases/kube-system/k3s*", "leases/kube-system/apiserver-*", "leases/kube-system/kube-controller-manager", "leases/kube-system/kube-scheduler",
		"clusterrole*/k3s-cloud-controller-manager*", "rolebindings/kube-system/k3s-cloud-controller-manager*",
		"clusterrole*/system:k3s-controller", "clusterrolebindings/kube-apiserver-kubelet-admin",
	},
	coreDNS: {"deployments/kube-system/coredns"},
	config.LocalStorage: {
		"deployments/kube-system/local-path-provisioner", "serviceaccounts/kube-system/local-path-provisioner-service-account",
		"clusterroles/local-path-provisioner-role", "clusterrolebindings/local-path-provisioner-bind",
	},
	config.MetricsServer: {
		"deployments/kube-system/metrics-server", "services/*/kube-system/metrics-server", "serviceaccounts/kube-system/metrics-server",
		"apiregistration.k8s.io/apiservices/v1beta1.metrics.k8s.io", "clusterroles/system:aggregated-metrics-reader", "clusterrole*/system:metrics-server",
		"clusterrolebindings/metrics-server:system:auth-delegator", "rolebindings/kube-system/metrics-server-auth-reader",
	},
}

// replacedWorkloads picks out what would otherwise run for a moment beside its replacement.
var replacedWorkloads = map[config.Addon]struct{ namespace, label, value string }{
	coreDNS:               {metav1.NamespaceSystem, "k8s-app", "kube-dns"},
	config.LocalStorage:   {metav1.NamespaceSystem, "app", "local-path-provisioner"},
	config.MetricsServer:  {metav1.NamespaceSystem, "k8s-app", "metrics-server"},
	config.ServiceLB:      {label: "svccontroller.k3s.cattle.io/svcname"},
	config.HelmController: {label: "helmcharts.helm.cattle.io/chart"},
}

// A converter says what becomes of each of K3s's keys. It does no I/O.
type converter struct {
	// disabled are the parts that K3s did not run.
	disabled []config.Addon
	// Volumes move from any of oldRoots to newRoot.
	oldRoots []string
	newRoot  string
}

func (c converter) replaces(a config.Addon) bool { return !slices.Contains(c.disabled, a) }

// convert returns a key's new value, or nil if it is left behind. Values are not encrypted.
func (c converter) convert(key datastore.Key) ([]byte, error) {
	rest, isKubernetes := strings.CutPrefix(key.Name, objects.Root)
	for word, patterns := range leftovers {
		if !isKubernetes || c.replaces(word) && among(patterns, rest) {
			return nil, nil
		}
	}
	switch has := func(prefix string) bool { return strings.HasPrefix(key.Name, prefix) }; {
	case objects.IsEncrypted(key.Value):
	case among([]string{"pods/*/*", "replicasets/*/*", "daemonsets/*/*", "jobs/*/*"}, rest):
		return c.workload(key)
	case has(nodesPrefix):
		return edit(key, "v1", "Node", cleanNode)
	case has(volumesPrefix):
		return edit(key, "v1", "PersistentVolume", c.volume)
	case has(servicesPrefix) && c.replaces(config.ServiceLB):
		return edit(key, "v1", "Service", cleanService)
	case rest == "configmaps/kube-system/local-path-config":
		return edit(key, "v1", "ConfigMap", c.volumePaths)
	case rest == "storageclasses/local-path" && c.replaces(config.LocalStorage):
		return edit(key, "storage.k8s.io/v1", "StorageClass", func(class *storagev1.StorageClass) { handOver(class, config.LocalStorage) })
	case !c.replaces(config.HelmController):
	case has(chartsPrefix), has(configsPrefix):
		return adoptChart(key)
	case rest == "apiextensions.k8s.io/customresourcedefinitions/helmcharts.helm.cattle.io":
		return replaceCRD(key, helm.ChartCRD)
	case rest == "apiextensions.k8s.io/customresourcedefinitions/helmchartconfigs.helm.cattle.io":
		return replaceCRD(key, helm.ConfigCRD)
	}
	return key.Value, nil
}

func (c converter) workload(key datastore.Key) ([]byte, error) {
	for word, w := range replacedWorkloads {
		if !c.replaces(word) || !bytes.Contains(key.Value, []byte(w.label)) || !bytes.Contains(key.Value, []byte(w.value)) {
			continue
		}
		o, err := objects.Decoder{}.Decode(objects.Ref{}, key.Value)
		if err != nil {
			return nil, damaged(key)
		}
		if value, labelled := o.GetLabels()[w.label]; labelled && (w.value == "" || value == w.value && o.GetNamespace() == w.namespace) {
			return nil, nil
		}
	}
	return key.Value, nil
}

// edit writes JSON, which the API server reads as well as its own format.
func edit[T any, P interface {
	*T
	runtime.Object
	metav1.Object
}](key datastore.Key, apiVersion, kind string, change func(P)) ([]byte, error) {
	object, err := decode[T, P](key)
	if err != nil {
		return nil, err
	}
	object.GetObjectKind().SetGroupVersionKind((&metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}).GroupVersionKind())
	change(object)
	return encode(object)
}

// encode leaves behind an object that only a finalizer of K3s's was keeping.
func encode(object metav1.Object) ([]byte, error) {
	if object.GetDeletionTimestamp() != nil && len(object.GetFinalizers()) == 0 {
		return nil, nil
	}
	return json.Marshal(object)
}

func stripFinalizers(object metav1.Object, finalizers ...string) {
	object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), func(f string) bool { return slices.Contains(finalizers, f) }))
}

// cleanNode takes away what describes K3s's members. A server's new member is written there when it joins.
func cleanNode(node *corev1.Node) {
	stripFinalizers(node, "wrangler.cattle.io/node", names.Finalizer)
	maps.DeleteFunc(node.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, names.AnnotationPrefix) })
	byK3s := node.Spec.ProviderID == "" || strings.HasPrefix(node.Spec.ProviderID, "k3s://")
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "node.cloudprovider.kubernetes.io/uninitialized" && byK3s })
	node.Status.Conditions = slices.DeleteFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == names.ConditionIsVoter })
}

// cleanService clears the addresses, as quorate's load balancer leaves a Service alone that has another's.
func cleanService(s *corev1.Service) {
	if s.Spec.LoadBalancerClass == nil {
		stripFinalizers(s, "service.kubernetes.io/load-balancer-cleanup", "svccontroller.k3s.cattle.io/daemonset")
		s.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
}

// moved returns a path's new place, which is the old one unless that is among K3s's volumes.
func (c converter) moved(path string) string {
	for _, root := range c.oldRoots {
		if rest, inside := strings.CutPrefix(path+"/", root+"/"); inside {
			return strings.TrimSuffix(c.newRoot+"/"+rest, "/")
		}
	}
	return path
}

func (c converter) volume(v *corev1.PersistentVolume) {
	if path := localpath.PathOf(v); c.moved(path) != path && v.Spec.Local != nil {
		v.Spec.Local.Path = c.moved(path)
	} else if c.moved(path) != path {
		// On a host that has not moved yet, a Pod must wait for its data rather than start without it.
		v.Spec.HostPath = &corev1.HostPathVolumeSource{Path: c.moved(path), Type: new(corev1.HostPathDirectory)}
	}
	if v.Annotations[helpers.AnnDynamicallyProvisioned] != localpath.Provisioner || !c.replaces(config.LocalStorage) {
		return
	}
	v.Labels = labels.Merge(v.Labels, labels.Set{localpath.LabelOwn: "true"})
	if affinity := v.Spec.NodeAffinity; v.Annotations[localpath.AnnotationNode] == "" && affinity != nil && affinity.Required != nil {
		for _, term := range affinity.Required.NodeSelectorTerms {
			for _, e := range term.MatchExpressions {
				if e.Key == corev1.LabelHostname && len(e.Values) == 1 {
					v.Annotations[localpath.AnnotationNode] = e.Values[0]
				}
			}
		}
	}
}

func (c converter) volumePaths(m *corev1.ConfigMap) {
	for _, root := range c.oldRoots {
		from, _ := json.Marshal(root) // strings always marshal
		to, _ := json.Marshal(c.newRoot)
		for _, end := range []string{`"`, "/"} {
			if text, has := m.Data["config.json"]; has {
				m.Data["config.json"] = strings.ReplaceAll(text, string(from[:len(from)-1])+end, string(to[:len(to)-1])+end)
			}
		}
	}
}

// handOver makes an object that K3s has applied an add-on's.
func handOver(object metav1.Object, a config.Addon) {
	applied := func(key, _ string) bool { return strings.HasPrefix(key, apply.LabelPrefix) }
	maps.DeleteFunc(object.GetAnnotations(), applied)
	maps.DeleteFunc(object.GetLabels(), applied)
	object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{applier.Label: string(a)}))
	object.SetManagedFields(nil)
}

func replaceCRD(key datastore.Key, text string) ([]byte, error) {
	crd, err := objects.DecodeCRD(key.Value)
	if err != nil {
		return nil, damaged(key)
	}
	var own apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal([]byte(text), &own); err != nil {
		return nil, err
	}
	crd.Spec = own.Spec
	handOver(crd, config.HelmController)
	return encode(crd)
}

// adoptChart also drops the policy reinstall, which K3s writes into every object that names none, and which can lose data.
func adoptChart(key datastore.Key) ([]byte, error) {
	chart := &unstructured.Unstructured{}
	if chart.UnmarshalJSON(key.Value) != nil {
		return nil, damaged(key)
	}
	if policy, _, _ := unstructured.NestedString(chart.Object, "spec", "failurePolicy"); policy == string(helm.Reinstall) {
		unstructured.RemoveNestedField(chart.Object, "spec", "failurePolicy")
	}
	if stripFinalizers(chart, "wrangler.cattle.io/on-helm-chart-remove"); chart.GetKind() == "HelmChart" {
		chart.SetAnnotations(labels.Merge(chart.GetAnnotations(), labels.Set{helmchart.AnnotationAdopt: "true"}))
		var typed helm.HelmChart
		if json.Unmarshal(key.Value, &typed) == nil && !helmchart.HasFailed(typed.Status) {
			chart.Object["status"] = map[string]any{"digest": helmchart.DigestAsIs(chart.GetGeneration())}
		}
	}
	return encode(chart)
}
