package objects

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Kind is a type of object, with the names that kubectl knows it by.
type Kind struct {
	schema.GroupResource
	// Name is as in an object's kind field.
	Name string
	// Aliases are its short names, and its singular if that is not Name.
	Aliases    []string
	Namespaced bool
}

// Resources that need handling of their own.
var (
	Namespaces      = schema.GroupResource{Resource: "namespaces"}
	Secrets         = schema.GroupResource{Resource: "secrets"}
	Services        = schema.GroupResource{Resource: "services"}
	Pods            = schema.GroupResource{Resource: "pods"}
	Claims          = schema.GroupResource{Resource: "persistentvolumeclaims"}
	Volumes         = schema.GroupResource{Resource: "persistentvolumes"}
	Events          = schema.GroupResource{Resource: "events"}
	Jobs            = schema.GroupResource{Group: "batch", Resource: "jobs"}
	Deployments     = schema.GroupResource{Group: "apps", Resource: "deployments"}
	StatefulSets    = schema.GroupResource{Group: "apps", Resource: "statefulsets"}
	ServiceAccounts = schema.GroupResource{Resource: "serviceaccounts"}
	Leases          = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
	CRDs            = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
	// APIServices are those of aggregated APIs, and of the built-in ones.
	APIServices = schema.GroupResource{Group: "apiregistration.k8s.io", Resource: "apiservices"}
)

// builtInNames lists the stored kinds of each group, each with its short names after a colon.
// There is no API server to ask while the cluster is down. A test holds this to a real one's discovery.
var builtInNames = map[string]struct{ namespaced, clusterWide string }{
	"": {
		"ConfigMap:cm Endpoints:ep Event:ev LimitRange:limits PersistentVolumeClaim:pvc Pod:po PodTemplate " +
			"ReplicationController:rc ResourceQuota:quota Secret Service:svc ServiceAccount:sa",
		"Namespace:ns Node:no PersistentVolume:pv",
	},
	"admissionregistration.k8s.io": {"", "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration " +
		"ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration"},
	"apiextensions.k8s.io":         {"", "CustomResourceDefinition:crd:crds"},
	"apiregistration.k8s.io":       {"", "APIService"},
	"apps":                         {"ControllerRevision DaemonSet:ds Deployment:deploy ReplicaSet:rs StatefulSet:sts", ""},
	"autoscaling":                  {"HorizontalPodAutoscaler:hpa", ""},
	"batch":                        {"CronJob:cj Job", ""},
	"certificates.k8s.io":          {"PodCertificateRequest", "CertificateSigningRequest:csr ClusterTrustBundle"},
	"coordination.k8s.io":          {"Lease LeaseCandidate", ""},
	"discovery.k8s.io":             {"EndpointSlice", ""},
	"flowcontrol.apiserver.k8s.io": {"", "FlowSchema PriorityLevelConfiguration"},
	"internal.apiserver.k8s.io":    {"", "StorageVersion"},
	"lifecycle.k8s.io":             {"Eviction EvictionRequest", ""},
	"networking.k8s.io":            {"Ingress:ing NetworkPolicy:netpol", "IngressClass IPAddress:ip ServiceCIDR"},
	"node.k8s.io":                  {"", "RuntimeClass"},
	"policy":                       {"PodDisruptionBudget:pdb", ""},
	"rbac.authorization.k8s.io":    {"Role RoleBinding", "ClusterRole ClusterRoleBinding"},
	"resource.k8s.io":              {"ResourceClaim ResourceClaimTemplate", "DeviceClass DeviceTaintRule ResourcePoolStatusRequest ResourceSlice"},
	"scheduling.k8s.io":            {"CompositePodGroup PodGroup Workload", "PriorityClass:pc"},
	"storage.k8s.io":               {"CSIStorageCapacity", "CSIDriver CSINode StorageClass:sc VolumeAttachment VolumeAttributesClass:vac"},
	"storagemigration.k8s.io":      {"", "StorageVersionMigration"},
}

var builtIn = func() map[schema.GroupResource]Kind {
	kinds := map[schema.GroupResource]Kind{}
	for group, lists := range builtInNames {
		for i, list := range []string{lists.namespaced, lists.clusterWide} {
			for entry := range strings.FieldsSeq(list) {
				names := strings.Split(entry, ":")
				plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: group, Kind: names[0]})
				kinds[plural.GroupResource()] = Kind{plural.GroupResource(), names[0], names[1:], i == 0}
			}
		}
	}
	return kinds
}()

// BuiltIn returns the kind of a resource that is Kubernetes's own.
func BuiltIn(resource schema.GroupResource) (Kind, bool) {
	kind, ok := builtIn[resource]
	return kind, ok
}

// FindBuiltIn returns Kubernetes's own kind of a name.
func FindBuiltIn(name string) (Kind, bool) {
	for _, kind := range builtIn {
		if kind.IsCalled(name) {
			return kind, true
		}
	}
	return Kind{}, false
}

// IsCalled reports whether kubectl would take name for this kind: deploy, Deployment, deployments.apps or deployments.v1.apps.
func (k Kind) IsCalled(name string) bool {
	versioned, plain := schema.ParseResourceArg(strings.ToLower(name))
	if plain.Group != "" && plain.Group != k.Group && (versioned == nil || versioned.Group != k.Group) {
		return false
	}
	return plain.Resource == k.Resource || strings.EqualFold(plain.Resource, k.Name) || slices.Contains(k.Aliases, plain.Resource)
}
