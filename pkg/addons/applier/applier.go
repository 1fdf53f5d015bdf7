// Package applier puts objects into the cluster, tells them from an operator's, and takes them out again.
//
// The labels, annotations and field managers that it writes are how every later release knows these objects. They never change.
package applier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/rancher/wrangler/v3/pkg/yaml"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/kube"
)

const (
	fieldManager           = "quorate-addon"
	annotationDefaultClass = "storageclass.kubernetes.io/is-default-class"
)

// A Set is some objects that come and go together.
type Set struct {
	Kube *kube.Clients
	// Name marks its objects, and must never change.
	Name string
	YAML string
	// SpareOthers never takes over an operator's object. Such a Set marks its own with Label, and uses server-side apply.
	// Any other is applied as a manifest is, so an object that a later release drops is deleted.
	SpareOthers bool
	// InUse says that a Set which spares others has been applied. Objects that are named after quorate are then its own.
	InUse bool
}

func (s Set) id() string { return "quorate-addon/" + s.Name }

// Owner is part of the label that Takeover writes. Without one, wrangler would look only in the namespaces that it is given.
func Owner() runtime.Object {
	o := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.Name}}
	o.SetGroupVersionKind(v1alpha1.Resource.GroupVersion().WithKind(v1alpha1.Kind))
	return o
}

// Takeover returns what applies objects whoever has made them, and marks them with id.
func Takeover(ctx context.Context, clients *kube.Clients, id string) apply.Apply {
	return clients.Apply.WithContext(ctx).WithOwner(Owner()).WithSetID(id).WithDynamicLookup()
}

// Apply makes the objects as they should be.
func (s Set) Apply(ctx context.Context) error {
	if s.SpareOthers {
		found, err := s.Read(ctx)
		if err != nil {
			return err
		}
		return found.Apply(ctx)
	}
	list, err := yaml.ToObjects(strings.NewReader(s.YAML))
	if err != nil {
		return err
	}
	return Takeover(ctx, s.Kube, s.id()).ApplyObjects(list...)
}

// Delete removes the objects that are the Set's own. What is already gone is no error.
func (s Set) Delete(ctx context.Context) error {
	found, err := s.Read(ctx)
	if err != nil {
		return err
	}
	return found.Delete(ctx)
}

// OnMissing calls missing whenever one of the objects is found not to exist, until ctx ends.
func (s Set) OnMissing(ctx context.Context, missing func()) {
	list, _ := s.parse() // Apply reports the error
	for _, object := range list {
		s.Kube.OnMissing(ctx, object.GroupVersionKind(), cache.MetaObjectToName(object), missing)
	}
}

func (s Set) parse() ([]*unstructured.Unstructured, error) {
	return yaml.UnmarshalWithJSONDecoder[*unstructured.Unstructured](strings.NewReader(s.YAML))
}

// Found is a Set's objects as they were read, for a caller that decides before it writes.
type Found struct {
	set     Set
	objects []object
}

// An object is one of a Set's, as it should be and as it is.
type object struct {
	wanted, live *unstructured.Unstructured
	claim        claim
	client       dynamic.ResourceInterface
}

func (o object) String() string {
	return o.wanted.GetKind() + " " + cache.MetaObjectToName(o.wanted).String()
}

// Read looks the objects up.
func (s Set) Read(ctx context.Context) (Found, error) {
	list, err := s.parse()
	if err != nil {
		return Found{}, err
	}
	found := Found{set: s}
	for _, wanted := range list {
		o := object{wanted: wanted}
		o.live, o.client, err = s.Kube.Live(ctx, wanted.GroupVersionKind(), cache.MetaObjectToName(wanted))
		// There is no client for a group that the API does not serve. Only a Set that spares others needs one to create the object.
		if apierrors.IsNotFound(err) && (o.client != nil || !s.SpareOthers) {
			o.live = nil
		} else if err != nil {
			return Found{}, fmt.Errorf("%s: %w", o, err)
		}
		o.claim = s.claimOn(o.live)
		found.objects = append(found.objects, o)
	}
	return found, nil
}

// Apply makes the objects as they should be. One that cannot be written holds up no other.
func (f Found) Apply(ctx context.Context) (err error) {
	if !f.set.SpareOthers {
		return f.set.Apply(ctx)
	}
	for _, o := range f.objects {
		o.wanted.SetLabels(labels.Merge(o.wanted.GetLabels(), labels.Set{Label: f.set.Name}))
		err = errors.Join(err, o.apply(ctx, f.set.Kube))
	}
	return err
}

// Delete removes the objects that are the Set's own, the last first.
func (f Found) Delete(ctx context.Context) error {
	for _, o := range slices.Backward(f.objects) {
		if err := o.delete(ctx); err != nil {
			return err
		}
	}
	return nil
}

// apply fails if the object has come or changed since it was read, so it never takes over another's.
func (o object) apply(ctx context.Context, clients *kube.Clients) (err error) {
	isClass := o.wanted.GetKind() == kindClass
	switch {
	case o.claim == absent:
		if isClass {
			err = keepDefaultClass(ctx, clients, o.wanted)
		}
		if err == nil {
			_, err = o.client.Create(ctx, o.wanted, metav1.CreateOptions{FieldManager: fieldManager})
		}
	case o.claim == own && !isClass:
		o.wanted.SetResourceVersion(o.live.GetResourceVersion())
		_, err = o.client.Apply(ctx, o.wanted.GetName(), o.wanted, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", o, err)
	}
	return nil
}

// keepDefaultClass makes a new class the default only if there is none. Of two, Kubernetes would pick the newer.
func keepDefaultClass(ctx context.Context, clients *kube.Clients, class *unstructured.Unstructured) error {
	list, err := clients.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err == nil && slices.ContainsFunc(list.Items, func(c storagev1.StorageClass) bool {
		return c.Annotations[annotationDefaultClass] == "true" || c.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
	}) {
		class.SetAnnotations(labels.Merge(class.GetAnnotations(), labels.Set{annotationDefaultClass: "false"}))
	}
	return err
}

func (o object) delete(ctx context.Context) error {
	if o.claim != own || o.wanted.GetKind() == kindCRD {
		return nil
	}
	if err := o.client.Delete(ctx, o.wanted.GetName(), *metav1.NewPreconditionDeleteOptions(string(o.live.GetUID()))); kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("%s: %w", o, err)
	}
	return nil
}
