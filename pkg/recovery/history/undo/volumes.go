package undo

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/kube/objects"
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

// isLocal reports whether a volume is one whose folder its Node moves into the trash.
func isLocal(volume *objects.Object) bool { return volume.GetLabels()[localpath.LabelOwn] == "true" }

func nodeOf(volume *objects.Object) string { return volume.GetAnnotations()[localpath.AnnotationNode] }

func awaitsFolder(volume *objects.Object) bool {
	return volume.GetAnnotations()[localpath.AnnotationAwaitsFolder] != ""
}

// hasData reports whether a volume that no longer exists can come back with its data.
func (p *planner) hasData(old *objects.Object) bool {
	return old != nil && (isRetained(old) || p.live.isKept(old))
}

// lost says what has become of a volume's data.
func lost(r objects.Ref, old *objects.Object) string {
	if old != nil && isLocal(old) {
		return fmt.Sprintf("THE DATA IS GONE: %s was deleted, and Node %s does not have its folder in the trash", r, nodeOf(old))
	}
	return fmt.Sprintf("THE DATA IS GONE: %s was not retained", r)
}

// bind leads a new claim back to its volume, and plans what that volume needs.
func (p *planner) bind(claim *Step, stored *objects.Object) {
	r := volumeOf(claim.Ref, stored)
	old, live := p.related[r], p.live.objects[r]
	switch {
	case r.Name == "":
		return
	case live == nil && old == nil: // it was waiting for that volume
	case live == nil && p.hasData(old):
		p.add(p.create(r, old))
	case live == nil && p.AllowEmptyVolumes:
		claim.warn(lost(r, old) + "; the claim starts empty")
		return
	case live == nil:
		claim.refuse(lost(r, old) + "; --allow-empty-volumes lets the claim start empty")
	case live.GetDeletionTimestamp() != nil:
		claim.refuse(fmt.Sprintf("%s is still terminating; run this again once it is gone", r))
	case claimOf(r, live).Name == "": // it is free
	case claimOf(r, live) != claim.Ref:
		claim.refuse(fmt.Sprintf("%s now belongs to %s", r, claimOf(r, live).Arguments()))
	case awaitsFolder(live):
		p.add(Step{Ref: r, Action: Finish, Notes: []string{"an earlier run has asked for its files"}, version: live.GroupVersionKind().Version})
	case text(live, "spec", "claimRef", "uid") == "": // it is kept for this claim
	// Nothing tells whether the deletion of its data has begun, so binding it could give the claim half of that.
	case !isRetained(live) && isLocal(live):
		claim.refuse(fmt.Sprintf("Node %s has yet to move the folder of %s into the trash; run this again once that is done, "+
			"or see `kubectl describe %[2]s`", nodeOf(live), r))
	case !isRetained(live):
		claim.refuse(fmt.Sprintf("%s is not retained, and its deletion may have begun; "+
			"set its persistentVolumeReclaimPolicy to Retain, check its data, and run this again", r))
	default:
		// The test keeps a second run from undoing the first one's binding.
		patch := fmt.Appendf(nil, `[{"op": "test", "path": "/spec/claimRef/uid", "value": %q}, {"op": "remove", "path": "/spec/claimRef/uid"}]`,
			text(live, "spec", "claimRef", "uid"))
		p.add(Step{Ref: r, Action: Rebind, Notes: []string{"to " + claim.String()}, version: live.GroupVersionKind().Version, patch: patch})
	}
	claim.needs = append(claim.needs, r)
	_ = unstructured.SetNestedField(claim.body.Object, r.Name, "spec", "volumeName") // spec is a map, as it held that
	// Without a class, it would get a default one that has been added since, and no longer fit its volume.
	_ = unstructured.SetNestedField(claim.body.Object, text(stored, "spec", "storageClassName"), "spec", "storageClassName")
}

// lostVolume reports a claim that has been made again without its volume, as a StatefulSet does. A claim's volume cannot be changed.
func (p *planner) lostVolume(r objects.Ref, stored, live *objects.Object) (step Step, isLost bool) {
	old := volumeOf(r, stored)
	if old.Name == "" || old == volumeOf(r, live) {
		return step, false
	}
	switch {
	case p.live.objects[old] != nil || p.hasData(p.related[old]):
		step.refuse(fmt.Sprintf("it has been made again, and is not bound to %s, which has its data; "+
			"scale down what uses it, delete it, and run this again with --at", old))
	case p.AllowEmptyVolumes:
		step.Action = Skip
		step.warn(lost(old, p.related[old]) + "; the claim has been made again")
	default:
		step.refuse(lost(old, p.related[old]) + "; the claim has been made again, and --allow-empty-volumes accepts that")
	}
	step.Ref = r
	return step, true
}

// claimsOf returns those of all claims that a StatefulSet would make anew, and empty, if it did not find them.
func claimsOf(r objects.Ref, set *objects.Object, all []objects.Ref) (claims []objects.Ref) {
	templates, _, _ := unstructured.NestedSlice(set.Object, "spec", "volumeClaimTemplates")
	for _, template := range templates {
		fields, _ := template.(map[string]any)
		prefix := text(&objects.Object{Object: fields}, "metadata", "name") + "-" + r.Name + "-"
		for _, claim := range all {
			ordinal, named := strings.CutPrefix(claim.Name, prefix)
			if _, err := strconv.Atoi(ordinal); named && err == nil && claim.Namespace == r.Namespace {
				claims = append(claims, claim)
			}
		}
	}
	return claims
}

// claimsUnder returns the claims that an object's controller would make anew, itself or through what it owns.
func (s Selection) claimsUnder(r objects.Ref) (claims []objects.Ref) {
	seen := sets.New(r)
	for queue := []objects.Ref{r}; len(queue) > 0; queue = queue[1:] {
		for _, next := range s.dependents[s.objects[queue[0]].GetUID()] {
			if seen.Has(next) || s.objects[next] == nil {
				continue
			}
			if seen.Insert(next); next.Resource == objects.Claims {
				claims = append(claims, next)
			} else {
				queue = append(queue, next)
			}
		}
	}
	slices.SortFunc(claims, objects.Ref.Compare)
	return claims
}

// holdBack refuses the steps that need a claim which is refused, so that a dry run shows them too.
func (p *planner) holdBack() {
	for _, step := range p.steps {
		i := slices.IndexFunc(step.needs, func(r objects.Ref) bool { return r.Resource == objects.Claims && p.steps[r].Action == Refuse })
		if i >= 0 && step.Writes() {
			step.refuse(fmt.Sprintf("it would start without the data of %s", step.needs[i]))
			p.add(step)
		}
	}
}

// reserve keeps a new volume for its old claim, and asks for its folder.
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
	switch {
	case p.live.isKept(stored):
		volume.body.SetAnnotations(labels.Merge(volume.body.GetAnnotations(), labels.Set{localpath.AnnotationAwaitsFolder: "true"}))
		volume.Notes = append(volume.Notes, "its files come back from the trash of Node "+nodeOf(stored))
	case isRetained(stored):
		volume.warn("only the object comes back; its data is there unless somebody has deleted that too")
	default:
		volume.refuse(lost(volume.Ref, stored))
	}
}

// checkFolder fails until a volume that has been written has its files. The server deletes it again if they have gone meanwhile.
func checkFolder(p *progress, volume *objects.Object, err error) error {
	switch {
	case p.Action == Finish && apierrors.IsNotFound(err), err == nil && awaitsFolder(volume) && volume.GetDeletionTimestamp() != nil:
		return fmt.Errorf("its folder has just been erased, and so it %w", errRefused)
	case err != nil || !awaitsFolder(volume):
		return err
	}
	p.Action, p.done = Finish, false
	return fmt.Errorf("its files have not come back on Node %s; start that host if it is down, or see `kubectl describe %s`", nodeOf(volume), p.Ref)
}
