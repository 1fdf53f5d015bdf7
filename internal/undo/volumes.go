package undo

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quorate.dev/quorate/internal/objects"
)

// volumeOf returns a claim's volume. Its Name is empty for any other object.
func volumeOf(r objects.Ref, o *objects.Object) objects.Ref {
	if r.Resource != objects.Claims {
		return objects.Ref{}
	}
	return objects.Ref{Resource: objects.Volumes, Name: text(o, "spec", "volumeName")}
}

// claimOf is volumeOf the other way round.
func claimOf(r objects.Ref, o *objects.Object) objects.Ref {
	if r.Resource != objects.Volumes {
		return objects.Ref{}
	}
	return objects.Ref{Resource: objects.Claims, Namespace: text(o, "spec", "claimRef", "namespace"), Name: text(o, "spec", "claimRef", "name")}
}

func isRetained(volume *objects.Object) bool {
	return text(volume, "spec", "persistentVolumeReclaimPolicy") == string(corev1.PersistentVolumeReclaimRetain)
}

// bind leads a new claim back to its volume, and plans what that volume needs.
func (p *planner) bind(claim *Step, stored *objects.Object) {
	r := volumeOf(claim.Ref, stored)
	old, live := p.related[r], p.live.objects[r]
	switch {
	case r.Name == "":
		return
	case live == nil && old == nil: // it was waiting for that volume
	case live == nil && isRetained(old):
		p.add(p.create(r, old))
	case live == nil || (live.GetDeletionTimestamp() != nil && !isRetained(live)):
		claim.warn(fmt.Sprintf("THE DATA IS GONE: %s was deleted with the claim, which now starts empty", r))
		return
	case live.GetDeletionTimestamp() != nil:
		claim.refuse(fmt.Sprintf("%s is still terminating; run this again once it is gone", r))
	case claimOf(r, live).Name == "": // it is free
	case claimOf(r, live) != claim.Ref:
		claim.refuse(fmt.Sprintf("%s now belongs to %s", r, claimOf(r, live).Arguments()))
	default:
		if !isRetained(live) {
			claim.warn(fmt.Sprintf("THE DATA MAY BE GONE: %s is not retained, and its deletion may have begun", r))
		}
		if uid := text(live, "spec", "claimRef", "uid"); uid != "" {
			// The test keeps a second run from undoing the first one's binding.
			patch := fmt.Appendf(nil, `[{"op": "test", "path": "/spec/claimRef/uid", "value": %q}, {"op": "remove", "path": "/spec/claimRef/uid"}]`, uid)
			p.add(Step{Ref: r, Action: Rebind, Notes: []string{"to " + claim.String()}, version: live.GroupVersionKind().Version, patch: patch})
		}
	}
	claim.needs = append(claim.needs, r)
	_ = unstructured.SetNestedField(claim.body.Object, r.Name, "spec", "volumeName") // spec is a map, as it held that
	// Without a class, it would get a default one that has been added since, and no longer fit its volume.
	_ = unstructured.SetNestedField(claim.body.Object, text(stored, "spec", "storageClassName"), "spec", "storageClassName")
}

// lostVolume reports a claim that has been made again without its volume, as a StatefulSet does. A claim's volume cannot be changed.
func (p *planner) lostVolume(r objects.Ref, stored, live *objects.Object) (step Step, lost bool) {
	old := volumeOf(r, stored)
	if old.Name == "" || old == volumeOf(r, live) {
		return step, false
	}
	if p.live.objects[old] != nil || (p.related[old] != nil && isRetained(p.related[old])) {
		step.refuse(fmt.Sprintf("it has been made again, and is not bound to %s, which has its data; "+
			"scale down what uses it, delete it, and run this again with --at", old))
	} else {
		step.Action = Skip
		step.warn(fmt.Sprintf("THE DATA IS GONE: it has been made again, and %s was deleted with the old one", old))
	}
	step.Ref = r
	return step, true
}

// claimsOf returns the selected claims that a StatefulSet would make anew, and empty, if it did not find them.
func (p *planner) claimsOf(r objects.Ref, set *objects.Object) (claims []objects.Ref) {
	templates, _, _ := unstructured.NestedSlice(set.Object, "spec", "volumeClaimTemplates")
	for _, template := range templates {
		fields, _ := template.(map[string]any)
		prefix := text(&objects.Object{Object: fields}, "metadata", "name") + "-" + r.Name + "-"
		for claim := range p.objects {
			ordinal, named := strings.CutPrefix(claim.Name, prefix)
			if _, err := strconv.Atoi(ordinal); named && err == nil && claim.Resource == objects.Claims && claim.Namespace == r.Namespace {
				claims = append(claims, claim)
			}
		}
	}
	slices.SortFunc(claims, objects.Ref.Compare)
	return claims
}

// reserve keeps a new volume for its old claim.
func (p *planner) reserve(volume *Step, stored *objects.Object) {
	claim := claimOf(volume.Ref, stored)
	if claim.Name == "" {
		return
	}
	holder := map[string]string{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.Namespace, "name": claim.Name}
	if live := p.live.objects[claim]; live != nil && volumeOf(claim, live) == volume.Ref {
		holder["uid"] = string(live.GetUID())
	}
	_ = unstructured.SetNestedStringMap(volume.body.Object, holder, "spec", "claimRef") // spec is a map, as it held that
	if isRetained(stored) {
		volume.warn("only the object comes back; its data is there unless somebody has deleted that too")
	} else {
		volume.refuse("THE DATA IS GONE: the volume was not retained")
	}
}
