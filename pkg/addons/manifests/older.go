package manifests

import (
	"github.com/rancher/wrangler/v3/pkg/apply"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A server of release v0.1 keeps no records. It applies its copy whatever the others have, and deletes what that lacks.
// Only the objects in the cluster tell what it holds.

// guardAnnotation marks an object that has the label against pruning only because of such a server.
const guardAnnotation = "quorate.dev/manifest-guard"

// agrees reports whether the cluster has exactly a copy's objects, or none from that file.
func agrees(live []liveObject, objects []*unstructured.Unstructured) bool {
	digests, found := digestsOf(objects), map[string]bool{}
	for _, o := range live {
		digest := o.GetAnnotations()[digestAnnotation]
		if found[digest] = true; !digests[digest] && !keptByItsAuthor(o.Unstructured) {
			return false
		}
	}
	for _, object := range objects {
		if len(live) > 0 && !found[object.GetAnnotations()[digestAnnotation]] && !deletesItself(object) {
			return false
		}
	}
	return true
}

// overwritten reports whether a copy that is on no record has been applied after the current one, whose objects these are.
func (r record) overwritten(live []liveObject, objects []*unstructured.Unstructured) bool {
	digests, known := digestsOf(objects), r.held()
	for _, c := range r.Copies {
		known = known.with(c.Left)
	}
	for _, o := range live {
		digest := o.GetAnnotations()[digestAnnotation]
		if digest != "" && !digests[digest] && !keptByItsAuthor(o.Unstructured) && (r.Objects[r.Current].holds(o.Unstructured) || !known.holds(o.Unstructured)) {
			return true
		}
	}
	return false
}

// guard keeps such a server from deleting the objects that its copy may lack: those that it has not applied itself.
// When it does apply one, that takes the label off.
func guard(live []liveObject, objects []*unstructured.Unstructured) {
	var unguarded []*unstructured.Unstructured
	for _, o := range live {
		if o.GetAnnotations()[guardAnnotation] == "" {
			unguarded = append(unguarded, o.Unstructured)
		}
	}
	theirs := keysOf(unguarded)
	for _, object := range objects {
		if _, labelled := object.GetLabels()[apply.LabelPrune]; !labelled && !theirs.has(keyOf(object)) {
			// The API reports metadata that is malformed.
			_ = unstructured.SetNestedField(object.Object, "false", "metadata", "labels", apply.LabelPrune)
			_ = unstructured.SetNestedField(object.Object, "true", "metadata", "annotations", guardAnnotation)
		}
	}
}
