package helmchart

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"quorate.dev/quorate/pkg/apis/helm/v1"
)

// AnnotationRecovered carries over what a HelmChart's status said before it was deleted. The Controller takes it off once it has a new status.
const AnnotationRecovered = "quorate.dev/recovered"

const recoveredFormat = 1

type recovered struct {
	Format int `json:"v"`
	// Deployed is set if the release was up to date.
	Deployed bool     `json:"deployed,omitempty"`
	Chart    v1.Chart `json:"chart,omitzero"`
}

// MarkRecovered annotates a HelmChart that is about to be made again, so that its release stays as it was. stored is the old object.
func MarkRecovered(body, stored *unstructured.Unstructured) {
	var old v1.HelmChart
	if runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &old) != nil {
		return // the API server will say what is wrong with it
	}
	mark, marked := recoveredOf(&old)
	if !marked {
		s := old.Status
		mark = recovered{Format: recoveredFormat, Deployed: s.Digest != "" && s.Digest != unfinished && !HasFailed(s), Chart: s.Chart}
	}
	text, _ := json.Marshal(mark) // it always marshals
	body.SetAnnotations(labels.Merge(body.GetAnnotations(), labels.Set{AnnotationRecovered: string(text)}))
}

// recoveredOf returns a HelmChart's mark, until its first run of Helm has succeeded.
func recoveredOf(chart *v1.HelmChart) (mark recovered, marked bool) {
	if json.Unmarshal([]byte(chart.Annotations[AnnotationRecovered]), &mark) != nil || mark.Format != recoveredFormat || chart.Status.Chart != (v1.Chart{}) {
		return recovered{}, false
	}
	mark.Deployed = mark.Deployed && chart.Generation == 1 && chart.Status.Digest == ""
	return mark, true
}
