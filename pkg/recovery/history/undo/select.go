// Package undo puts objects from the past back into a live cluster, through the Kubernetes API.
//
// Select finds what went with an object, Cluster.Look reads what is there now, NewPlan decides, and Cluster.Apply
// writes. Select and NewPlan do no I/O. A run keeps no record of its own: the next one sees how far it came from the objects.
package undo

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quorate.dev/quorate/pkg/kube/objects"
)

// Stored is the cluster at one moment.
type Stored interface {
	Refs() []objects.Ref
	// Get returns nil for an object that did not exist.
	Get(objects.Ref) (*objects.Object, error)
}

// QueryFor picks all that Select may need for an object.
func QueryFor(root objects.Ref) objects.Query {
	q := objects.Query{Namespace: root.Namespace, ClusterWide: true}
	if root.Resource == objects.Namespaces {
		q.Namespace = root.Name
	}
	return q
}

// A Selection is an object, and all that is deleted when it is.
type Selection struct {
	root       objects.Ref
	objects    map[objects.Ref]*objects.Object
	unreadable map[objects.Ref]error
	// related holds the CRDs and the volumes that those objects need.
	related map[objects.Ref]*objects.Object
	byUID   map[types.UID]objects.Ref
	// dependents holds what each object owns, and what else has to come back with it.
	dependents map[types.UID][]objects.Ref
	// finished holds the Jobs that finished, even after the moment.
	finished sets.Set[types.UID]
}

// ErrMissing says that the object did not exist at that moment.
var ErrMissing = errors.New("there was no such object")

// Select finds what goes with root: a namespace's contents, a CRD's objects, a StatefulSet's claims, and all that those own.
func Select(stored Stored, root objects.Ref, finished sets.Set[types.UID]) (Selection, error) {
	s := Selection{
		root: root, finished: finished, byUID: map[types.UID]objects.Ref{},
		objects: map[objects.Ref]*objects.Object{}, related: map[objects.Ref]*objects.Object{}, unreadable: map[objects.Ref]error{},
	}
	dependents := map[types.UID][]objects.Ref{}
	queue, claims := []objects.Ref{root}, slices.DeleteFunc(slices.Clone(stored.Refs()), func(r objects.Ref) bool { return r.Resource != objects.Claims })
	s.dependents = dependents
	for _, r := range stored.Refs() {
		if slices.Contains(containers(r), root) {
			queue = append(queue, r)
		}
		if o, _ := stored.Get(r); o != nil { // one that is selected is reported below
			s.byUID[o.GetUID()] = r
			for _, owner := range o.GetOwnerReferences() {
				dependents[owner.UID] = append(dependents[owner.UID], r)
			}
			if r.Resource == objects.StatefulSets {
				dependents[o.GetUID()] = append(dependents[o.GetUID()], claimsOf(r, o, claims)...)
			}
			if r.Resource == objects.Secrets && isAccountToken(o) { // it goes with its account, though that does not own it
				account := types.UID(o.GetAnnotations()[corev1.ServiceAccountUIDKey])
				dependents[account] = append(dependents[account], r)
			}
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		r := queue[0]
		if s.objects[r] != nil {
			continue
		}
		o, err := stored.Get(r)
		if err != nil {
			s.unreadable[r] = err
			continue
		} else if o == nil {
			return s, ErrMissing
		}
		s.objects[r], queue = o, append(queue, dependents[o.GetUID()]...)
		for _, needed := range append(containers(r), volumeOf(r, o)) {
			if needed.Resource != objects.Namespaces && needed.Name != "" && s.related[needed] == nil {
				s.related[needed], _ = stored.Get(needed) // without it, the plan says what is missing
			}
		}
	}
	if err := s.unreadable[root]; err != nil {
		return s, err
	}
	if reason := s.leftOut(root); reason != "" {
		return s, fmt.Errorf("%s is not recovered: %s; `quorate history show` prints it", root, reason)
	}
	return s, nil
}

// containers returns the namespace and the CRD without which an object cannot exist.
func containers(r objects.Ref) (refs []objects.Ref) {
	if r.Namespace != "" {
		refs = append(refs, objects.Ref{Resource: objects.Namespaces, Name: r.Namespace})
	}
	if _, builtIn := objects.BuiltIn(r.Resource); !builtIn {
		refs = append(refs, crdOf(r.Resource))
	}
	return refs
}

// needs adds the account of a token, which Kubernetes would otherwise delete.
func needs(r objects.Ref, o *objects.Object) []objects.Ref {
	if r.Resource != objects.Secrets || !isAccountToken(o) {
		return containers(r)
	}
	return append(containers(r), objects.Ref{Resource: objects.ServiceAccounts, Namespace: r.Namespace, Name: o.GetAnnotations()[corev1.ServiceAccountNameKey]})
}

func crdOf(resource schema.GroupResource) objects.Ref {
	return objects.Ref{Resource: objects.CRDs, Name: resource.String()}
}

// lookups returns every object whose live state the plan depends on.
func (s Selection) lookups() []objects.Ref {
	refs := sets.KeySet(s.related)
	for r, o := range s.objects {
		if s.leftOut(r) != "" {
			continue
		}
		refs.Insert(append(needs(r, o), r)...)
		for _, owner := range o.GetOwnerReferences() {
			if known, ok := s.byUID[owner.UID]; ok {
				refs.Insert(known)
			}
		}
		if claim := claimOf(r, o); claim.Name != "" {
			refs.Insert(claim)
		}
	}
	return slices.SortedFunc(maps.Keys(refs), objects.Ref.Compare)
}

// knowsClaimOf reports whether the claim that a volume has now is one that is looked up.
func (s Selection) knowsClaimOf(r objects.Ref, volume *objects.Object) bool {
	claim := claimOf(r, volume)
	return (s.objects[claim] != nil && s.leftOut(claim) == "") || (s.objects[r] != nil && claim == claimOf(r, s.objects[r]))
}

func text(o *objects.Object, path ...string) string {
	value, _, _ := unstructured.NestedString(o.Object, path...)
	return value
}
