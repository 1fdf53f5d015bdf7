package undo

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/base/trash"
	"quorate.dev/quorate/pkg/kube/objects"
)

// Live is what the cluster has now of what a Selection depends on.
type Live struct {
	objects map[objects.Ref]*objects.Object
	// served holds each resource's versions, the preferred first.
	served map[schema.GroupResource][]string
	// trash holds the deleted volumes whose folders are kept.
	trash []localpath.Record
}

// isKept reports whether a volume's folder is in the trash of its Node.
func (l Live) isKept(volume *objects.Object) bool {
	return isLocal(volume) && slices.ContainsFunc(l.trash, func(r localpath.Record) bool {
		return r.Volume == volume.GetName() && r.Node == nodeOf(volume) && !r.Purge
	})
}

// isReleased reports whether a local volume is about to be deleted, as its claim has been.
func (l Live) isReleased(r objects.Ref) bool {
	volume := l.objects[r]
	if r.Resource != objects.Volumes || !isLocal(volume) || isRetained(volume) {
		return false
	}
	claim, uid := claimOf(r, volume), text(volume, "spec", "claimRef", "uid")
	return uid != "" && (l.objects[claim] == nil || string(l.objects[claim].GetUID()) != uid || l.isTerminating(claim))
}

// isTerminating reports whether the deletion of an object, its namespace or its CRD has begun.
func (l Live) isTerminating(r objects.Ref) bool {
	return slices.ContainsFunc(append(containers(r), r), func(r objects.Ref) bool {
		return l.objects[r] != nil && l.objects[r].GetDeletionTimestamp() != nil
	})
}

// hasLostOwners reports whether the garbage collector would delete a selected object.
func (l Live) hasLostOwners(s Selection, r objects.Ref) bool {
	owners := l.objects[r].GetOwnerReferences()
	return s.objects[r] != nil && len(owners) > 0 && !slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
		// Only the owners that it had at the moment were looked up.
		had := slices.ContainsFunc(s.objects[r].GetOwnerReferences(), func(old metav1.OwnerReference) bool { return old.UID == owner.UID })
		ref, known := s.byUID[owner.UID]
		return !known || !had || (l.objects[ref] != nil && l.objects[ref].GetUID() == owner.UID)
	})
}

// Going returns the objects of the Selection that are being deleted, or are about to be.
func (l Live) Going(s Selection) (refs []objects.Ref) {
	for _, r := range slices.SortedFunc(maps.Keys(l.objects), objects.Ref.Compare) {
		if (s.objects[r] != nil || s.related[r] != nil) && (l.isTerminating(r) || l.hasLostOwners(s, r) || (s.knowsClaimOf(r, l.objects[r]) && l.isReleased(r))) {
			refs = append(refs, r)
		}
	}
	return refs
}

// Without returns the cluster as it will be once some objects are gone.
func (l Live) Without(refs []objects.Ref) Live {
	l.objects, l.trash = maps.Clone(l.objects), slices.Clone(l.trash)
	for _, r := range refs {
		if o := l.objects[r]; r.Resource == objects.Volumes && isLocal(o) && !isRetained(o) {
			l.trash = append(l.trash, localpath.Record{Node: nodeOf(o), Entry: trash.Entry{Volume: r.Name}})
		}
		delete(l.objects, r)
	}
	return l
}
