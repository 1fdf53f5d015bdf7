package helmchart

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"quorate.dev/quorate/pkg/apis/helm/v1"
)

func TestARecoveredChartIsLeftAsItWas(t *testing.T) {
	again := func(old v1.HelmChart) v1.HelmChart {
		stored, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&old)
		require.NoError(t, err)
		body := &unstructured.Unstructured{}
		MarkRecovered(body, &unstructured.Unstructured{Object: stored})
		return v1.HelmChart{ObjectMeta: metav1.ObjectMeta{Generation: 1, Annotations: body.GetAnnotations()}, Spec: v1.Spec{Chart: "oci://example/c"}}
	}
	plan := func(chart v1.HelmChart) Job {
		j, err := Plan(&chart, v1.Settings{}, Lookup{})
		require.NoError(t, err)
		return j
	}
	installed, failed := v1.Chart{Source: "s", Version: "1.0.0"}, []v1.Condition{{Type: v1.Failed, Status: metav1.ConditionTrue}}
	for name, c := range map[string]struct {
		status v1.Status
		asIs   bool
	}{
		"deployed":          {v1.Status{Digest: "d", Chart: installed}, true},
		"deployed by v0.1":  {v1.Status{Digest: "d"}, true},
		"just taken over":   {v1.Status{Digest: DigestAsIs(3)}, true},
		"never looked at":   {v1.Status{}, false},
		"during an upgrade": {v1.Status{Digest: unfinished, Chart: installed}, false},
		"a change refused":  {v1.Status{Digest: "d", Chart: installed, Conditions: failed}, false},
	} {
		chart := again(v1.HelmChart{Status: c.status})
		for _, j := range []Job{plan(chart), plan(again(chart))} {
			require.Equal(t, c.asIs, j.AsIs, name)
			require.Equal(t, c.status.Chart, j.Installed, name)
		}
		chart.Generation++
		require.False(t, plan(chart).AsIs, "%s, and changed since", name)
	}
}
