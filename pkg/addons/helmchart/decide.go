package helmchart

import (
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quorate.dev/quorate/pkg/apis/helm/v1"
)

// sameInputs is true for an update of the status or the finalizers, such as the Controller's own.
func sameInputs(old, now *unstructured.Unstructured) bool {
	return old.GetUID() == now.GetUID() && old.GetGeneration() == now.GetGeneration() && maps.Equal(old.GetAnnotations(), now.GetAnnotations())
}

// installingStatus is written before Helm runs, so that after a crash it is known where a release may be, and that it may be half done.
func installingStatus(s v1.Status, j Job) v1.Status {
	if s.Release = &j.Place; !j.AsIs {
		s.Digest = unfinished
	}
	if HasFailed(s) { // a failure stays on show while it is tried again
		return s
	}
	return withConditions(s, metav1.ConditionFalse, "Installing", "")
}

// deployedStatus follows a Job that has left a chart's version installed. otherAuthors is set if its inputs have more authors than the HelmChart.
func deployedStatus(s v1.Status, j Job, version string, otherAuthors bool) v1.Status {
	// Whoever has written only a record or values does not get to choose the version for later runs, which they may not limit.
	if old := j.Installed; otherAuthors && j.Source.Chart != "" && j.Source.Version == "" && old.Source == j.Source.Digest() {
		version = old.Version
	}
	s.Digest, s.Chart = j.Digest, v1.Chart{Source: j.Source.Digest(), Version: version}
	return withConditions(s, metav1.ConditionFalse, "Deployed", "")
}

func failedStatus(s v1.Status, cause error) v1.Status {
	return withConditions(s, metav1.ConditionTrue, v1.Failed, fmt.Sprintf("%.3000s", cause))
}

func withConditions(s v1.Status, failed metav1.ConditionStatus, reason, message string) v1.Status {
	s.Conditions = []v1.Condition{{Type: v1.JobCreated, Status: metav1.ConditionFalse}, {Type: v1.Failed, Status: failed, Reason: reason, Message: message}}
	if s.Release != nil {
		s.Conditions[0].Status = metav1.ConditionTrue
	}
	return s
}

// uninstallJob returns the Job for a HelmChart that is being deleted. None is due if Helm has never run for it, or it has been let go.
func uninstallJob(chart *v1.HelmChart) (j Job, due bool) {
	place := chart.Status.Release
	if place == nil || !slices.Contains(chart.Finalizers, Finalizer) {
		return j, false
	}
	j = baseJob(chart)
	j.Place, j.Uninstall = *place, true
	return j, true
}

// ownsAny reports whether one of a release's records is the Job's HelmChart's.
func (j Job) ownsAny(records []metav1.Object) bool {
	return slices.ContainsFunc(records, func(r metav1.Object) bool { return j.Adopt || r.GetLabels()[LabelOwner] == j.Owner })
}
