package undo

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quorate.dev/quorate/pkg/addons/helmchart"
	helm "quorate.dev/quorate/pkg/apis/helm/v1"
	"quorate.dev/quorate/pkg/kube/objects"
)

// clean returns what a user wrote of an object, without what the cluster assigned to it.
func clean(r objects.Ref, stored *objects.Object) *objects.Object {
	o := objects.Content(stored)
	remove := func(paths ...string) {
		for _, path := range paths {
			unstructured.RemoveNestedField(o.Object, strings.Split(path, ".")...)
		}
	}
	remove("metadata.uid", "metadata.creationTimestamp", "metadata.selfLink", "metadata.ownerReferences", "metadata.finalizers")
	switch r.Resource {
	case objects.Services:
		if text(o, "spec", "clusterIP") != corev1.ClusterIPNone {
			remove("spec.clusterIP", "spec.clusterIPs")
		}
	case objects.Claims:
		remove("spec.volumeName")
		dropAnnotations(o, "pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/storage-provisioner")
	case objects.Volumes:
		remove("spec.claimRef")
	case objects.Jobs:
		if manual, _, _ := unstructured.NestedBool(o.Object, "spec", "manualSelector"); !manual {
			remove("spec.selector")
			for _, label := range []string{batchv1.ControllerUidLabel, "controller-uid"} {
				unstructured.RemoveNestedField(o.Object, "metadata", "labels", label)
				unstructured.RemoveNestedField(o.Object, "spec", "template", "metadata", "labels", label)
			}
		}
	case objects.Pods:
		// The scheduler records no field manager.
		if remove("spec.ephemeralContainers"); !slices.ContainsFunc(stored.GetManagedFields(), func(m metav1.ManagedFieldsEntry) bool {
			return m.FieldsV1 != nil && bytes.Contains(m.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`))
		}) {
			remove("spec.nodeName")
		}
	case objects.Secrets:
		if isAccountToken(o) { // it names its account's UID, and Kubernetes fills in a new one
			remove("data.token")
			dropAnnotations(o, corev1.ServiceAccountUIDKey)
		}
	case helm.Charts.GroupResource():
		dropAnnotations(o, helmchart.AnnotationRecovered)
	case objects.Deployments:
		dropAnnotations(o, "deployment.kubernetes.io/revision")
	}
	return o
}

func isAccountToken(secret *objects.Object) bool {
	return text(secret, "type") == string(corev1.SecretTypeServiceAccountToken)
}

func dropAnnotations(o *objects.Object, prefixes ...string) {
	annotations := o.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	if len(annotations) == 0 {
		annotations = nil
	}
	o.SetAnnotations(annotations)
}

// isBlankDefaultAccount reports whether an object is a namespace's default ServiceAccount, as Kubernetes makes it.
func isBlankDefaultAccount(r objects.Ref, o *objects.Object) bool {
	onlyNamed := len(o.Object) == len([]string{"apiVersion", "kind", "metadata"})
	return isDefaultAccount(r) && onlyNamed && len(o.GetLabels())+len(o.GetAnnotations()) == 0
}

func isDefaultAccount(r objects.Ref) bool {
	return r.Resource == objects.ServiceAccounts && r.Name == "default"
}
