package applier

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func live(kind, name string, labels, annotations map[string]string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetKind(kind)
	u.SetName(name)
	u.SetLabels(labels)
	u.SetAnnotations(annotations)
	return u
}

func TestWhoseAnAddonsObjectIs(t *testing.T) {
	ours, another := map[string]string{"quorate.dev/addon": "word"}, map[string]string{"quorate.dev/addon": "other"}
	kubectl, helm := map[string]string{corev1.LastAppliedConfigAnnotation: "{}"}, map[string]string{"meta.helm.sh/release-name": "r"}
	for name, c := range map[string]struct {
		live  *unstructured.Unstructured
		inUse bool
		want  claim
	}{
		"none":                              {nil, false, absent},
		"as it was deployed":                {live("APIService", "metrics", ours, nil), false, own},
		"the operator's":                    {live("APIService", "metrics", nil, nil), true, foreign},
		"another add-on's":                  {live("APIService", "metrics", another, nil), true, foreign},
		"overwritten with kubectl":          {live("APIService", "metrics", ours, kubectl), true, foreign},
		"overwritten by a chart":            {live("APIService", "metrics", ours, helm), true, foreign},
		"a class that was overwritten":      {live(kindClass, "local-path", ours, kubectl), true, shared},
		"a CRD that was overwritten":        {live(kindCRD, "helmcharts", ours, helm), true, shared},
		"an export that was applied":        {live("ClusterRole", "quorate:x", ours, kubectl), false, own},
		"our name, replaced while in use":   {live("ClusterRole", "quorate:x", nil, kubectl), true, own},
		"our name, there before the add-on": {live("ClusterRole", "quorate:x", nil, kubectl), false, foreign},
	} {
		require.Equal(t, c.want, Set{Name: "word", SpareOthers: true, InUse: c.inUse}.claimOn(c.live), name)
	}
}

func TestBasicObjectsOfEveryReleaseAreKnown(t *testing.T) {
	marked := func(id, manager string) *unstructured.Unstructured {
		u := live("Deployment", "coredns", nil, nil)
		if id != "" {
			u.SetAnnotations(map[string]string{"objectset.rio.cattle.io/id": id})
		}
		u.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: manager, Operation: metav1.ManagedFieldsOperationApply}})
		return u
	}
	set := Set{Name: "coredns"}
	require.True(t, set.Owns(marked("quorate-addon/coredns", "kubectl")))
	require.True(t, set.Owns(marked("", "quorate")), "as the first release left it")
	require.False(t, set.Owns(marked("quorate-manifest/dns.yaml", "quorate")), "a manifest has taken it over")
	require.False(t, set.Owns(marked("", "kubectl")))
}

func TestAConflictSaysHowToHandTheObjectOver(t *testing.T) {
	conflict := func(kind string, c claim) Conflict {
		return Found{Set{Name: "word"}, []object{{wanted: live(kind, "x", nil, nil), claim: c}, {wanted: live("Role", "y", nil, nil), claim: own}}}.Conflict()
	}
	require.Equal(t, Conflict{"Role x", "delete the object"}, conflict("Role", foreign))
	require.Equal(t, Conflict{"StorageClass x", "label the object quorate.dev/addon=word"}, conflict(kindClass, foreign))
	require.Equal(t, "label the object quorate.dev/addon=word", conflict(kindCRD, foreign).HandOver, "deleting it would delete its objects")
	require.Zero(t, conflict(kindClass, shared))
}
