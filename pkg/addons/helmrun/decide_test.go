package helmrun

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"quorate.dev/quorate/pkg/addons/helmchart"
	"quorate.dev/quorate/pkg/apis/helm/v1"
)

func TestDecide(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		status common.Status
		change func(*helmchart.Job, *release.Release)
		want   string
	}{
		"done, but not on record": {common.StatusDeployed, nil, "[]"},
		"changed":                 {common.StatusDeployed, func(j *helmchart.Job, _ *release.Release) { j.Digest = "new" }, "[upgrade]"},
		"failed":                  {common.StatusFailed, nil, "[upgrade]"},
		"failed, with reinstall":  {common.StatusFailed, func(j *helmchart.Job, _ *release.Release) { j.FailurePolicy = v1.Reinstall }, "[uninstall install]"},
		"failed, with abort":      {common.StatusFailed, func(j *helmchart.Job, _ *release.Release) { j.FailurePolicy = v1.Abort }, "stays so"},
		"and then changed":        {common.StatusFailed, func(j *helmchart.Job, _ *release.Release) { j.FailurePolicy, j.Digest = v1.Abort, "new" }, "[upgrade]"},
		"cut off":                 {common.StatusPendingUpgrade, func(j *helmchart.Job, _ *release.Release) { j.FailurePolicy = v1.Reinstall }, "[unlock upgrade]"},
		"cut off at first":        {common.StatusPendingInstall, nil, "[unlock install]"},
		"cut off after unlocking": {common.StatusFailed, func(j *helmchart.Job, r *release.Release) {
			j.FailurePolicy, r.Info.Description = v1.Reinstall, interrupted
		}, "[upgrade]"},
		"someone's helm at work": {common.StatusPendingRollback, func(_ *helmchart.Job, r *release.Release) { r.Version++ }, "by another helm"},
		"for too long": {common.StatusPendingRollback, func(_ *helmchart.Job, r *release.Release) {
			r.Version, r.Info.LastDeployed = 3, now.Add(-time.Hour)
		}, "[unlock upgrade]"},
		"another's":            {common.StatusDeployed, func(_ *helmchart.Job, r *release.Release) { r.Labels = nil }, "not installed by this HelmChart"},
		"another's stays":      {common.StatusDeployed, func(j *helmchart.Job, r *release.Release) { j.Uninstall, r.Labels = true, nil }, "[]"},
		"adopted as it stands": {common.StatusDeployed, func(j *helmchart.Job, r *release.Release) { j.Adopt, j.AsIs, r.Labels = true, true, nil }, "[]"},
	} {
		j := helmchart.Job{Owner: "ns", Digest: "d", Timeout: time.Minute, FailurePolicy: v1.Retry}
		last := &release.Release{
			Version: 2, Info: &release.Info{Status: c.status, LastDeployed: now}, Labels: map[string]string{labelOwner: "ns", labelDigest: "d", labelRevision: "2"},
		}
		if c.change != nil {
			c.change(&j, last)
		}
		if steps, err := decide(j, last, c.status != common.StatusPendingInstall, now); err != nil {
			require.ErrorContains(t, err, c.want, name)
		} else {
			require.Equal(t, c.want, fmt.Sprint(steps), name)
		}
	}
}

func TestTheInstalledVersionIsKept(t *testing.T) {
	deployed := &release.Release{Chart: &chart.Chart{Metadata: &chart.Metadata{Name: "app", Version: "1.1.0"}}}
	inRepo := helmchart.Source{Repo: "https://charts.example", Chart: "app"}
	installed := v1.Chart{Source: inRepo.Digest(), Version: "1.0.0"}
	for name, c := range map[string]struct {
		source    helmchart.Source
		installed v1.Chart
		deployed  *release.Release
		want      string
	}{
		"new":                   {inRepo, v1.Chart{}, nil, ""},
		"upgraded by hand":      {inRepo, installed, deployed, "1.1.0"},
		"uninstalled":           {inRepo, installed, nil, "1.0.0"},
		"adopted":               {inRepo, v1.Chart{}, deployed, "1.1.0"},
		"adopted, another name": {helmchart.Source{Repo: inRepo.Repo, Chart: "other"}, v1.Chart{}, deployed, ""},
		"another repository":    {helmchart.Source{Repo: "https://other.example", Chart: "app"}, installed, deployed, ""},
		"with a version":        {helmchart.Source{Repo: inRepo.Repo, Chart: "app", Version: "*"}, installed, deployed, ""},
		"in a registry":         {helmchart.Source{Chart: "oci://example:5000/app"}, v1.Chart{}, deployed, "1.1.0"},
		"with a tag":            {helmchart.Source{Chart: "oci://example/app:2"}, v1.Chart{Version: "1.0.0"}, deployed, ""},
	} {
		require.Equal(t, c.want, keptVersion(helmchart.Job{Source: c.source, Installed: c.installed}, c.deployed), name)
	}
}

func TestSetKeepsTextAsText(t *testing.T) {
	for text, want := range map[string]any{
		"true": true, "null": nil, "1.10": "1.10", "007": "007", "a,b=c": "a,b=c", `a\,b`: "a,b", `C:\new`: `C:\new`,
		`{"json": 1}`: `{"json": 1}`, "{{ x }}": "{{ x }}", "{a,b}": []any{"a", "b"}, "": "",
	} {
		values := map[string]any{}
		require.NoError(t, set(values, "key", intstr.FromString(text)), text)
		require.Equal(t, map[string]any{"key": want}, values, text)
	}
}

func TestASecretsValuesAreNotQuoted(t *testing.T) {
	_, err := merge(helmchart.Job{Values: []helmchart.Values{{From: "a Secret", Secret: "uid", YAML: "password: *hunter2"}}})
	require.ErrorContains(t, err, "a Secret is not a YAML object")
	require.NotContains(t, err.Error(), "hunter2")
}
