package undo

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"quorate.dev/quorate/internal/objects"
)

// Live is what the cluster has now of what a Selection depends on.
type Live struct {
	objects map[objects.Ref]*objects.Object
	// served holds each resource's versions, the preferred first.
	served map[schema.GroupResource][]string
}

// isGoing reports whether an object that exists is terminating, or will be soon: its namespace or CRD is, or its owners are gone.
func (l Live) isGoing(s Selection, r objects.Ref) bool {
	terminating := func(r objects.Ref) bool { return l.objects[r] != nil && l.objects[r].GetDeletionTimestamp() != nil }
	owners := l.objects[r].GetOwnerReferences()
	return terminating(r) || slices.ContainsFunc(containers(r), terminating) ||
		(s.objects[r] != nil && len(owners) > 0 && !slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
			ref, known := s.byUID[owner.UID]
			// Only the owners that it had at the moment were looked up.
			had := slices.ContainsFunc(s.objects[r].GetOwnerReferences(), func(old metav1.OwnerReference) bool { return old.UID == owner.UID })
			return !known || !had || (l.objects[ref] != nil && l.objects[ref].GetUID() == owner.UID)
		}))
}

// Going returns the objects that have to be gone before the Selection can come back.
func (l Live) Going(s Selection) (refs []objects.Ref) {
	for _, r := range slices.SortedFunc(maps.Keys(l.objects), objects.Ref.Compare) {
		if (s.objects[r] != nil || s.related[r] != nil) && l.isGoing(s, r) {
			refs = append(refs, r)
		}
	}
	return refs
}

// Without returns the cluster as it will be once some objects are gone.
func (l Live) Without(refs []objects.Ref) Live {
	l.objects = maps.Clone(l.objects)
	for _, r := range refs {
		delete(l.objects, r)
	}
	return l
}
