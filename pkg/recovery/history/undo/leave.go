package undo

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/kube/objects"
	"quorate.dev/quorate/pkg/recovery/history"
)

const (
	madeAgain = "Kubernetes makes it again"
	// An old Node may carry the annotation that removes its member, and an old EtcdCluster a size or a version.
	steersEtcd = "an old one could change etcd's members"
)

// neverRecovered gives the reason for each resource of which no object is.
var neverRecovered = map[string]string{
	"nodes": steersEtcd + ", and a Node registers itself", api.Resource.GroupResource().String(): steersEtcd,
	"events": "it is only a record", "leases.coordination.k8s.io": "its holder makes it again",
	"ipaddresses.networking.k8s.io": madeAgain, "csinodes.storage.k8s.io": madeAgain, "volumeattachments.storage.k8s.io": madeAgain,
	"certificatesigningrequests.certificates.k8s.io": "it would be signed again", "podcertificaterequests.certificates.k8s.io": madeAgain,
}

// leftOut says why a selected object is not put back, or returns "" if it is.
func (s Selection) leftOut(r objects.Ref) string {
	o := s.objects[r]
	if reason := s.ownReason(r, o); reason != "" || r == s.root {
		return reason
	}
	// What belongs only to a Pod, say, would have no owner to delete it.
	owners := o.GetOwnerReferences()
	if len(owners) > 0 && !slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
		ref := s.byUID[owner.UID]
		return s.objects[ref] == nil || s.ownReason(ref, s.objects[ref]) == ""
	}) {
		return fmt.Sprintf("it belonged to %s, which is skipped", s.byUID[owners[0].UID])
	}
	return ""
}

func (s Selection) ownReason(r objects.Ref, o *objects.Object) string {
	resource, controller, phase := r.Resource.String(), metav1.GetControllerOf(o), corev1.PodPhase(text(o, "status", "phase"))
	switch {
	case neverRecovered[resource] != "":
		return neverRecovered[resource]
	case r == crdOf(api.Resource.GroupResource()):
		return "quorate makes it again"
	case o.GetDeletionTimestamp() != nil:
		return "it was being deleted at that moment"
	case r.Resource == objects.Jobs && (history.HasFinished(o) || s.finished.Has(o.GetUID())),
		r.Resource == objects.Pods && controller == nil && (phase == corev1.PodSucceeded || phase == corev1.PodFailed):
		return "it had finished, and would run again"
	case controller != nil && slices.Contains([]string{"pods", "replicasets.apps", "controllerrevisions.apps", "jobs.batch"}, resource):
		return fmt.Sprintf("it is left to %s/%s, which made it", strings.ToLower(controller.Kind), controller.Name)
	case resource == "endpoints" && o.GetLabels()["endpoints.kubernetes.io/managed-by"] == "endpoint-controller",
		resource == "endpointslices.discovery.k8s.io" && strings.HasSuffix(o.GetLabels()[discoveryv1.LabelManagedBy], "-controller.k8s.io"),
		resource == "configmaps" && r.Name == "kube-root-ca.crt":
		return madeAgain
	}
	return ""
}
