package helmchart

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quorate.dev/quorate/pkg/apis/helm/v1"
)

var place = v1.Place{Namespace: "apps", Driver: v1.InSecrets}

func TestTheStatusThroughAnInstallThatFailsOnce(t *testing.T) {
	j := Job{Place: place, Digest: "new", Source: Source{Repo: "https://charts.example", Chart: "c"}}
	conditions := func(ran, failed metav1.ConditionStatus, reason, message string) []v1.Condition {
		return []v1.Condition{{Type: v1.JobCreated, Status: ran}, {Type: v1.Failed, Status: failed, Reason: reason, Message: message}}
	}
	refused := failedStatus(v1.Status{}, errors.New("no such Secret"))
	require.Equal(t, v1.Status{Conditions: conditions("False", "True", "Failed", "no such Secret")}, refused, "Helm has not run")

	s := installingStatus(v1.Status{Digest: "old"}, j)
	require.Equal(t, v1.Status{Release: &place, Digest: unfinished, Conditions: conditions("True", "False", "Installing", "")}, s,
		"after a crash, going back to the old values must run Helm too")

	s = failedStatus(s, errors.New(strings.Repeat("x", 5000)))
	require.Equal(t, conditions("True", "True", "Failed", strings.Repeat("x", 3000)), s.Conditions)
	require.Equal(t, s, installingStatus(s, j), "the failure stays on show")

	require.Equal(t, v1.Status{
		Release: &place, Digest: "new", Chart: v1.Chart{Source: j.Source.Digest(), Version: "1.0.0"}, Conditions: conditions("True", "False", "Deployed", ""),
	}, deployedStatus(s, j, "1.0.0", false))

	j.AsIs = true
	require.Equal(t, DigestAsIs(2), installingStatus(v1.Status{Digest: DigestAsIs(2)}, j).Digest, "a crash must not lead to an upgrade")
}

func TestOnlyAChartsAuthorsChooseItsVersion(t *testing.T) {
	unpinned := Source{Repo: "https://charts.example", Chart: "c"}
	pinned, another, archive := unpinned, unpinned, Source{Archive: []byte("tgz")}
	pinned.Version, another.Chart = "2.0.0", "d"
	for name, c := range map[string]struct {
		before, now  Source
		otherAuthors bool
		want         string
	}{
		"its own authors":     {unpinned, unpinned, false, "2.0.0"},
		"others too":          {unpinned, unpinned, true, "1.0.0"},
		"it names a version":  {unpinned, pinned, true, "2.0.0"},
		"it is another chart": {unpinned, another, true, "2.0.0"},
		"it holds the chart":  {archive, archive, true, "2.0.0"},
	} {
		j := Job{Source: c.now, Installed: v1.Chart{Source: c.before.Digest(), Version: "1.0.0"}}
		require.Equal(t, c.want, deployedStatus(v1.Status{}, j, "2.0.0", c.otherAuthors).Chart.Version, name)
	}
}

func TestOnlyAChartsOwnReleaseIsUninstalled(t *testing.T) {
	chart := &v1.HelmChart{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "app", Finalizers: []string{Finalizer}}}
	chart.Spec.TargetNamespace = "edited-since"
	_, due := uninstallJob(chart)
	require.False(t, due, "Helm has never run")

	chart.Status.Release = &place
	j, due := uninstallJob(chart)
	require.True(t, due)
	require.Equal(t, Job{Name: "app", Place: place, Owner: "team", Uninstall: true, Timeout: defaultTimeout}, j)

	of := func(owner string) metav1.Object {
		return &metav1.ObjectMeta{Labels: map[string]string{LabelOwner: owner}}
	}
	others := []metav1.Object{of("another-team"), &metav1.ObjectMeta{}}
	require.False(t, j.ownsAny(others))
	require.True(t, j.ownsAny(append(others, of("team"))))

	chart.Annotations = map[string]string{AnnotationAdopt: "true"}
	j, _ = uninstallJob(chart)
	require.True(t, j.ownsAny(others))
	require.False(t, j.ownsAny(nil), "the release is gone already")

	chart.Finalizers = []string{"example.com/other"}
	_, due = uninstallJob(chart)
	require.False(t, due, "the release was to stay when the finalizer was taken off")
}

func TestTheControllersOwnWritesDoNotWakeIt(t *testing.T) {
	wakes := func(change func(*unstructured.Unstructured)) bool {
		old := &unstructured.Unstructured{}
		old.SetUID("1")
		old.SetGeneration(1)
		now := old.DeepCopy()
		change(now)
		return !sameInputs(old, now)
	}
	require.False(t, wakes(func(u *unstructured.Unstructured) { u.Object["status"] = map[string]any{"digest": "d"} }))
	require.False(t, wakes(func(u *unstructured.Unstructured) { u.SetFinalizers([]string{Finalizer}) }))
	require.True(t, wakes(func(u *unstructured.Unstructured) { u.SetGeneration(2) }))
	require.True(t, wakes(func(u *unstructured.Unstructured) { u.SetUID("2") }))
	require.True(t, wakes(func(u *unstructured.Unstructured) { u.SetAnnotations(map[string]string{AnnotationUnmanaged: ""}) }))
}

func TestWhereAChartComesFrom(t *testing.T) {
	lookup := Lookup{Static: func(path string) ([]byte, error) { return []byte("file " + path), nil }}
	for name, c := range map[string]struct {
		spec    v1.Spec
		want    Source
		refusal string
	}{
		"a repository":     {spec: v1.Spec{Repo: " https://r.example ", Chart: "c", Version: "1"}, want: Source{Repo: "https://r.example", Chart: "c", Version: "1"}},
		"a registry":       {spec: v1.Spec{Repo: "oci://r.example/", Chart: "c"}, want: Source{Chart: "oci://r.example/c"}},
		"a URL":            {spec: v1.Spec{Repo: "https://r.example", Chart: "https://u.example/c.tgz"}, want: Source{Chart: "https://u.example/c.tgz"}},
		"a server's file":  {spec: v1.Spec{Chart: staticPrefix + "c.tgz"}, want: Source{Static: "c.tgz", Archive: []byte("file c.tgz")}},
		"wrapped content":  {spec: v1.Spec{ChartContent: "dG\nd6\n", Chart: "oci://r.example/c"}, want: Source{Archive: []byte("tgz")}},
		"broken content":   {spec: v1.Spec{ChartContent: "?"}, refusal: "base64 CHART.tgz"},
		"a path":           {spec: v1.Spec{Chart: "/charts/c"}, refusal: "nowhere to get"},
		"a folder as repo": {spec: v1.Spec{Repo: "file:///charts", Chart: "c"}, refusal: "nowhere to get"},
	} {
		j, err := Plan(&v1.HelmChart{Spec: c.spec}, v1.Settings{}, lookup)
		if c.refusal != "" {
			require.ErrorContains(t, err, c.refusal, name)
			continue
		}
		require.NoError(t, err, name)
		require.Equal(t, c.want, j.Source, name)
	}
}

func TestARefusalSaysWhoseRightsCount(t *testing.T) {
	written := func(name, authors string) metav1.Object {
		return &metav1.ObjectMeta{Namespace: "team", Name: name, Annotations: map[string]string{AnnotationAuthors: authors}}
	}
	by := func(user string) string { return Author{Format: authorFormat, Username: user}.Line() }
	in := &inputs{written: map[string][]string{}}
	require.NoError(t, in.add("helmchart", written("app", by("dev"))))
	require.NoError(t, in.add("secret", written("synced", by("robot")), "robot"))
	require.NoError(t, in.add("secret", written("values", by("ops"))))
	require.Equal(t, []string{"dev", "ops"}, in.authors.usernames(), "a trusted author limits nothing")

	other := errors.New("the repository is away")
	require.Equal(t, other, in.explain(other))
	require.ErrorContains(t, in.explain(forbiddenError{other}), "`kubectl -n team annotate helmchart/app secret/values quorate.dev/authors-`")
	require.ErrorAs(t, in.add("secret", written("damaged", "{")), &forbiddenError{}, "it must not count as an administrator's")
}
