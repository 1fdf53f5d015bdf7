package applier

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rancher/wrangler/v3/pkg/apply"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Label holds the name of the Set that an object belongs to, if that spares other objects. It is an add-on's word.
const Label = "quorate.dev/addon"

const (
	ownPrefix = "quorate"
	// A StorageClass is the operator's to change once it is made. A CRD is never deleted, as its objects would go with it.
	kindClass, kindCRD = "StorageClass", "CustomResourceDefinition"
)

// A claim is how much say a Set has over an object that has the name of one of its own.
type claim int

const (
	absent claim = iota
	// own is an object that it may change and delete.
	own
	// shared is one that it goes on using, though someone else has applied their version.
	shared
	foreign
)

// appliers are the annotations by which kubectl, a manifest and Helm mark what they have applied.
var appliers = []string{corev1.LastAppliedConfigAnnotation, apply.LabelID, "meta.helm.sh/release-name"}

// claimOn judges an object, which is nil if there is none.
func (s Set) claimOn(live *unstructured.Unstructured) claim {
	if live == nil {
		return absent
	}
	switch labelled := live.GetLabels()[Label] == s.Name; {
	case !s.SpareOthers && s.hasApplied(live):
		return own
	case !s.SpareOthers:
		return foreign
	// No other software has a use for these names. Whoever has applied one has applied an export, or edited it.
	case strings.HasPrefix(live.GetName(), ownPrefix) && (labelled || s.InUse):
		return own
	case !labelled:
		return foreign
	case !slices.ContainsFunc(appliers, func(key string) bool { return live.GetAnnotations()[key] != "" }):
		return own
	case live.GetKind() == kindClass || live.GetKind() == kindCRD:
		return shared
	}
	return foreign
}

// Owns is false for an operator's own object that has the name of one in the Set.
func (s Set) Owns(live *unstructured.Unstructured) bool { return s.claimOn(live) == own }

func (s Set) hasApplied(live *unstructured.Unstructured) bool {
	if id, applied := live.GetAnnotations()[apply.LabelID]; applied {
		return id == s.id()
	}
	// The first release deployed by server-side apply, and its objects may still be as it left them.
	return slices.ContainsFunc(live.GetManagedFields(), func(f metav1.ManagedFieldsEntry) bool {
		return f.Manager == "quorate" && f.Operation == metav1.ManagedFieldsOperationApply
	})
}

// A Conflict is an object of someone else's that has the name of one in a Set.
type Conflict struct {
	// Object is its kind and name, and HandOver what makes way for the Set's.
	Object, HandOver string
}

// Conflict returns the last one among the objects, or the zero value.
func (f Found) Conflict() Conflict {
	for _, o := range slices.Backward(f.objects) {
		if o.claim != foreign {
			continue
		}
		if kind := o.wanted.GetKind(); kind == kindClass || kind == kindCRD {
			return Conflict{o.String(), fmt.Sprintf("label the object %s=%s", Label, f.set.Name)}
		}
		return Conflict{o.String(), "delete the object"}
	}
	return Conflict{}
}
