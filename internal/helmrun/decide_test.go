package helmrun

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"quorate.dev/quorate/internal/helmchart"
	v1 "quorate.dev/quorate/internal/helmchart/v1"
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
