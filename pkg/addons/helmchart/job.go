// Package helmchart keeps a Helm release for each HelmChart.
//
// It turns the objects into a Job, and hands that to a child process. Helm's SDK cannot be
// stopped halfway, and a chart's templates can take any amount of memory, so neither runs in a server.
package helmchart

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"quorate.dev/quorate/pkg/apis/helm/v1"
)

const (
	// AnnotationUnmanaged makes the controller leave a HelmChart and its release alone.
	AnnotationUnmanaged = "helmcharts.helm.cattle.io/unmanaged"
	// AnnotationAdopt with the value "true" gives a HelmChart the release of its name that someone else has installed.
	AnnotationAdopt = "quorate.dev/adopt-release"

	// LabelOwner on a release's records holds the namespace of its HelmChart.
	LabelOwner = "quorate.dev/helmchart-namespace"

	staticPrefix   = "https://%{KUBERNETES_API}%/static/"
	defaultTimeout = 5 * time.Minute
)

// A Job is one run of Helm.
type Job struct {
	Name string
	v1.Place
	// Owner tells the HelmChart's own release from others of that name. With Adopt, any is its own.
	Owner string
	Adopt bool
	// AsIs leaves a release that is deployed untouched.
	AsIs      bool
	Uninstall bool
	// Describe only finds out which version is deployed.
	Describe bool
	// Digest changes with everything that calls for an upgrade.
	Digest string
	// Authors have written its inputs.
	Authors Authors
	// Installed is the chart of the last Job that succeeded, as far as that is known.
	Installed v1.Chart

	Source Source
	Access Access
	// Values are merged in order, and Set last.
	Values []Values
	Set    map[string]intstr.IntOrString

	Timeout                                        time.Duration
	FailurePolicy                                  v1.FailurePolicy
	ServerSide                                     string
	CreateNamespace, TakeOwnership, ForceConflicts bool
}

// A Source is an archive, a chart in a repository, or a URL. It is never a path.
type Source struct {
	Archive              []byte
	Repo, Chart, Version string
	// Static is the archive's name, if it is from the servers' folder.
	Static string
}

// Digest tells one chart from another, whatever their versions.
func (s Source) Digest() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", s.Repo, s.Chart))
	return fmt.Sprintf("%.8x", sum[:])
}

// Access is what it takes to fetch a chart.
type Access struct {
	CAs, Username, Password                           string
	DockerConfig                                      []byte
	PassCredentials, InsecureSkipTLSVerify, PlainHTTP bool
}

// Values are one YAML document, with a name for errors.
type Values struct {
	From, YAML string
	// Secret is the UID of the Secret that they are from. It also keeps those who can read only the Digest from guessing them.
	Secret        types.UID
	IgnoreUpdates bool
}

// A Lookup reads what a HelmChart refers to.
type Lookup struct {
	// Secret reads one with values, and Credentials one for a repository.
	Secret, Credentials func(name string) (*corev1.Secret, error)
	ConfigMap           func(name string) (*corev1.ConfigMap, error)
	Static              func(path string) ([]byte, error)
}

// baseJob has all that an uninstall needs.
func baseJob(chart *v1.HelmChart) Job {
	spec := chart.Spec
	return Job{
		Name: chart.Name, Place: v1.Place{Namespace: cmp.Or(spec.TargetNamespace, chart.Namespace), Driver: cmp.Or(spec.Driver, v1.InSecrets)},
		Owner: chart.Namespace, Adopt: chart.Annotations[AnnotationAdopt] == "true",
		Timeout: cmp.Or(cmp.Or(spec.Timeout, &metav1.Duration{}).Duration, defaultTimeout),
	}
}

// Plan returns the Job that installs a chart. config is its HelmChartConfig's, if any.
func Plan(chart *v1.HelmChart, config v1.Settings, lookup Lookup) (Job, error) {
	spec, j := chart.Spec, baseJob(chart)
	j.Set, j.CreateNamespace, j.TakeOwnership = spec.Set, spec.CreateNamespace, spec.TakeOwnership
	j.ServerSide, j.ForceConflicts = cmp.Or(config.ServerSide, spec.ServerSide, "auto"), *cmp.Or(config.ForceConflicts, spec.ForceConflicts, new(false))
	own, ownErr := valuesOf("", spec.Settings, lookup)
	overrides, overridesErr := valuesOf("the HelmChartConfig's ", config, lookup)
	var sourceErr, accessErr error
	j.Source, sourceErr = sourceOf(spec, lookup)
	j.Values = slices.Concat(own, overrides)
	j.Digest = digestOf(j)

	j.FailurePolicy = cmp.Or(config.FailurePolicy, spec.FailurePolicy, v1.Retry)
	mark, _ := recoveredOf(chart)
	j.AsIs = mark.Deployed || j.Adopt && chart.Status.Digest == DigestAsIs(chart.Generation)
	j.Installed = cmp.Or(chart.Status.Chart, mark.Chart)
	j.Access, accessErr = accessOf(spec, lookup)
	return j, errors.Join(sourceErr, accessErr, ownErr, overridesErr)
}

// DigestAsIs returns the status.digest which says that the release has a generation of its HelmChart already, from another controller.
func DigestAsIs(generation int64) string { return fmt.Sprint("as-is-", generation) }

// HasFailed reports whether the last run of Helm for a HelmChart failed.
func HasFailed(s v1.Status) bool {
	return slices.ContainsFunc(s.Conditions, func(c v1.Condition) bool { return c.Type == v1.Failed && c.Status == metav1.ConditionTrue })
}

// digestOf names its inputs one by one: were it to change with a release of quorate, every chart would be upgraded.
func digestOf(j Job) string {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q %q %q %q %q %x %q %t %t\n", j.Namespace, j.Driver, j.Source.Repo, j.Source.Chart, j.Source.Version,
		sha256.Sum256(j.Source.Archive), j.ServerSide, j.ForceConflicts, j.TakeOwnership)
	for _, v := range j.Values {
		if !v.IgnoreUpdates {
			_, _ = fmt.Fprintf(hash, "%q %q\n", v.Secret, v.YAML)
		}
	}
	_ = json.NewEncoder(hash).Encode(j.Set) // it always marshals, sorted
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

func sourceOf(spec v1.Spec, lookup Lookup) (s Source, err error) {
	chart, repo := strings.TrimSpace(spec.Chart), strings.TrimSpace(spec.Repo)
	s.Version = spec.Version
	switch path, isStatic := strings.CutPrefix(chart, staticPrefix); {
	case spec.ChartContent != "":
		if s.Archive, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(spec.ChartContent), "")); err != nil {
			err = fmt.Errorf("chartContent: %w; give it the output of `base64 CHART.tgz`", err)
		}
	case isStatic:
		s.Static = path
		s.Archive, err = lookup.Static(path)
	case isWeb(chart) || strings.HasPrefix(chart, "oci://"):
		s.Chart = chart
	case chart != "" && isWeb(repo):
		s.Repo, s.Chart = repo, chart
	case chart != "" && strings.HasPrefix(repo, "oci://"):
		s.Chart = strings.TrimSuffix(repo, "/") + "/" + chart
	default:
		err = fmt.Errorf("there is nowhere to get chart %q from; give a repo with its name, a URL (https, http or oci), or chartContent", chart)
	}
	return s, err
}

func isWeb(url string) bool {
	return strings.HasPrefix(url, "https://") || strings.HasPrefix(url, "http://")
}

func accessOf(spec v1.Spec, lookup Lookup) (Access, error) {
	a := Access{CAs: spec.RepoCA, PassCredentials: spec.AuthPassCredentials, InsecureSkipTLSVerify: spec.InsecureSkipTLSVerify, PlainHTTP: spec.PlainHTTP}
	if ref := spec.RepoCAConfigMap; ref != nil && ref.Name != "" {
		cas, err := lookup.ConfigMap(ref.Name)
		if err != nil {
			return a, fmt.Errorf("repoCAConfigMap: %w", err)
		}
		for _, key := range slices.Sorted(maps.Keys(cas.Data)) {
			a.CAs += "\n" + cas.Data[key]
		}
	}
	if ref := spec.AuthSecret; ref != nil && ref.Name != "" {
		secret, err := secretWith(lookup.Credentials, ref.Name, corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey)
		if err != nil {
			return a, fmt.Errorf("authSecret: %w", err)
		}
		a.Username, a.Password = strings.TrimRight(string(secret.Data[corev1.BasicAuthUsernameKey]), "\r\n"), strings.TrimRight(string(secret.Data[corev1.BasicAuthPasswordKey]), "\r\n")
	}
	if ref := spec.DockerRegistrySecret; ref != nil && ref.Name != "" {
		secret, err := secretWith(lookup.Credentials, ref.Name, corev1.DockerConfigJsonKey)
		if err != nil {
			return a, fmt.Errorf("dockerRegistrySecret: %w", err)
		}
		a.DockerConfig = secret.Data[corev1.DockerConfigJsonKey]
	}
	return a, nil
}

func secretWith(get func(name string) (*corev1.Secret, error), name string, keys ...string) (*corev1.Secret, error) {
	secret, err := get(name)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w; it must be in the HelmChart's namespace", err)
	} else if err != nil {
		return nil, err
	}
	for _, key := range keys {
		if _, has := secret.Data[key]; !has {
			return nil, fmt.Errorf("the Secret %s has no key %s; add it", name, key)
		}
	}
	return secret, nil
}

func valuesOf(whose string, s v1.Settings, lookup Lookup) (values []Values, err error) {
	if s.ValuesContent != "" {
		values = append(values, Values{From: whose + "valuesContent", YAML: s.ValuesContent})
	}
	if s.Values != nil {
		values = append(values, Values{From: whose + "values", YAML: string(s.Values.Raw)})
	}
	for _, ref := range s.ValuesSecrets {
		required := ref.Keys
		if ref.IgnoreUpdates {
			required = nil
		}
		secret, err := secretWith(lookup.Secret, ref.Name, required...)
		if ref.IgnoreUpdates && apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("%svaluesSecrets: %w", whose, err)
		}
		for _, key := range ref.Keys {
			values = append(values, Values{fmt.Sprintf("key %s of Secret %s", key, ref.Name), string(secret.Data[key]), secret.UID, ref.IgnoreUpdates})
		}
	}
	return values, nil
}
