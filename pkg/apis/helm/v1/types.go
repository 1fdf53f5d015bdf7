// Package v1 holds the types of helm.cattle.io/v1, with the fields that K3s's operators write.
//
// +groupName=helm.cattle.io
package v1

import (
	_ "embed" // for the CRDs

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
)

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 crd paths=. output:crd:dir=.

// The two resources.
var (
	Charts  = schema.GroupVersionResource{Group: "helm.cattle.io", Version: "v1", Resource: "helmcharts"}
	Configs = Charts.GroupVersion().WithResource("helmchartconfigs")
)

// ChartCRD defines HelmChart.
//
//go:embed helm.cattle.io_helmcharts.yaml
var ChartCRD string

// ConfigCRD defines HelmChartConfig.
//
//go:embed helm.cattle.io_helmchartconfigs.yaml
var ConfigCRD string

// HelmChart is a Helm release of the same name. Deleting it uninstalls the release.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=hc
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Repo,type=string,JSONPath=.spec.repo
// +kubebuilder:printcolumn:name=Chart,type=string,JSONPath=.spec.chart
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=.spec.version
// +kubebuilder:printcolumn:name=TargetNamespace,type=string,JSONPath=.status.release.namespace
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.status.conditions[?(@.type=="Failed")].reason`
type HelmChart struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec   `json:"spec,omitempty"`
	Status            Status `json:"status,omitempty"`
}

// HelmChartConfig overrides the HelmChart of the same name and namespace.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=hcc
type HelmChartConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Settings `json:"spec,omitempty"`
}

// Spec says which chart to install, and how.
type Spec struct {
	// Chart is a name in repo, the URL of an archive, or an oci:// reference.
	Chart string `json:"chart,omitempty"`
	// Repo is the URL of a chart repository.
	Repo string `json:"repo,omitempty"`
	// Version is the chart's. Without it, the latest is installed, and kept until repo or chart changes.
	Version string `json:"version,omitempty"`
	// ChartContent is an archive in base64. It is used in place of chart.
	ChartContent string `json:"chartContent,omitempty"`

	// RepoCA holds the repository's CAs in PEM.
	RepoCA string `json:"repoCA,omitempty"`
	// RepoCAConfigMap holds more of them.
	RepoCAConfigMap *Reference `json:"repoCAConfigMap,omitempty"`
	// AuthSecret has the keys username and password.
	AuthSecret *Reference `json:"authSecret,omitempty"`
	// DockerRegistrySecret has the key .dockerconfigjson, for an OCI registry.
	DockerRegistrySecret *Reference `json:"dockerRegistrySecret,omitempty"`
	// AuthPassCredentials sends the password also to other hosts than the repository's.
	AuthPassCredentials   bool `json:"authPassCredentials,omitempty"`
	InsecureSkipTLSVerify bool `json:"insecureSkipTLSVerify,omitempty"`
	PlainHTTP             bool `json:"plainHTTP,omitempty"`

	// TargetNamespace is the release's. The default is this object's own.
	TargetNamespace string `json:"targetNamespace,omitempty"`
	CreateNamespace bool   `json:"createNamespace,omitempty"`
	// Timeout bounds each hook. The default is 300s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// TakeOwnership takes over objects that exist already.
	TakeOwnership bool   `json:"takeOwnership,omitempty"`
	Driver        Driver `json:"driver,omitempty"`

	Settings `json:",inline"`
	// Set holds single values, which override all others.
	Set map[string]intstr.IntOrString `json:"set,omitempty"`

	// Bootstrap has no effect.
	Bootstrap bool `json:"bootstrap,omitempty"`
	// JobImage has no effect.
	JobImage string `json:"jobImage,omitempty"`
	// BackOffLimit has no effect.
	BackOffLimit *int32 `json:"backOffLimit,omitempty"`
	// HelmVersion has no effect.
	HelmVersion string `json:"helmVersion,omitempty"`
	// PodSecurityContext has no effect.
	PodSecurityContext *runtime.RawExtension `json:"podSecurityContext,omitempty"`
	// SecurityContext has no effect.
	SecurityContext *runtime.RawExtension `json:"securityContext,omitempty"`
}

// Settings are what a HelmChartConfig can override.
type Settings struct {
	// ValuesContent holds values as YAML text.
	ValuesContent string `json:"valuesContent,omitempty"`
	// Values overrides valuesContent.
	Values *runtime.RawExtension `json:"values,omitempty"`
	// ValuesSecrets override both.
	ValuesSecrets []ValuesSecret `json:"valuesSecrets,omitempty"`
	FailurePolicy FailurePolicy  `json:"failurePolicy,omitempty"`
	// ServerSide says whether objects are applied on the server. With auto, the default, a release keeps its method.
	// +kubebuilder:validation:Enum="true";"false";auto
	ServerSide     string `json:"serverSide,omitempty"`
	ForceConflicts *bool  `json:"forceConflicts,omitempty"`
}

// A Reference names an object in the same namespace.
type Reference struct {
	Name string `json:"name,omitempty"`
}

// A ValuesSecret names keys of a Secret in the same namespace that hold values as YAML.
type ValuesSecret struct {
	Name string   `json:"name,omitempty"`
	Keys []string `json:"keys,omitempty"`
	// IgnoreUpdates makes the Secret optional, and a change of it no reason to upgrade.
	IgnoreUpdates bool `json:"ignoreUpdates,omitempty"`
}

// FailurePolicy says what follows a failed release: retry, the default, upgrades it again; abort leaves it until the
// HelmChart changes; reinstall uninstalls it first, which may delete its data.
//
// +kubebuilder:validation:Enum=retry;abort;reinstall
type FailurePolicy string

// The policies.
const (
	Retry     FailurePolicy = "retry"
	Abort     FailurePolicy = "abort"
	Reinstall FailurePolicy = "reinstall"
)

// Driver is the kind of object in which Helm records a release. The default is secret.
//
// +kubebuilder:validation:Enum=secret;configmap
type Driver string

// The drivers.
const (
	InSecrets    Driver = "secret"
	InConfigMaps Driver = "configmap"
)

// A Place is where a release is recorded.
type Place struct {
	Namespace string `json:"namespace"`
	Driver    Driver `json:"driver"`
}

// Status says how the last run of Helm went.
type Status struct {
	// Release is set before Helm first runs.
	Release *Place `json:"release,omitempty"`
	// Digest is that of the chart and the values that were last installed.
	Digest string `json:"digest,omitempty"`
	// Chart is the one that was last installed.
	Chart Chart `json:"chart,omitempty,omitzero"`
	// Conditions are JobCreated, which is true once Helm has been run, and Failed.
	// +listType=map
	// +listMapKey=type
	Conditions []Condition `json:"conditions,omitempty"`
}

// A Chart is one that has been installed.
type Chart struct {
	// Source is a digest of where it came from.
	Source  string `json:"source,omitempty"`
	Version string `json:"version,omitempty"`
}

// The types of condition.
const (
	JobCreated = "JobCreated"
	Failed     = "Failed"
)

// A Condition is one fact about a HelmChart.
type Condition struct {
	Type    string                 `json:"type"`
	Status  metav1.ConditionStatus `json:"status"`
	Reason  string                 `json:"reason,omitempty"`
	Message string                 `json:"message,omitempty"`
}
