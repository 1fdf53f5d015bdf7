package addons

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/rancher/wrangler/v3/pkg/yaml"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/kube"
)

// Label holds the word of the add-on that an object belongs to.
const Label = "quorate.dev/addon"

const (
	fieldManager           = "quorate-addon"
	ownPrefix              = "quorate"
	annotationDefaultClass = "storageclass.kubernetes.io/is-default-class"
	// A StorageClass is the operator's to change once it is made. A CRD is never deleted, as its objects would go with it.
	kindClass, kindCRD = "StorageClass", "CustomResourceDefinition"
)

// A claim is how much say an add-on has over an object that has the name of one of its own.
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

// claimOn judges an object. running is set if the add-on does.
func claimOn(live *unstructured.Unstructured, a config.Addon, running bool) claim {
	if live == nil {
		return absent
	}
	switch labelled := live.GetLabels()[Label] == string(a); {
	// No other software has a use for these names. Whoever has applied one has applied an export, or edited it.
	case strings.HasPrefix(live.GetName(), ownPrefix) && (labelled || running):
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

// An object is one of an add-on's, as it should be and as it is.
type object struct {
	wanted, live *unstructured.Unstructured
	claim        claim
	client       dynamic.ResourceInterface
}

func (o object) String() string {
	return o.wanted.GetKind() + " " + cache.MetaObjectToName(o.wanted).String()
}

func readObjects(ctx context.Context, clients *kube.Clients, a config.Addon, running bool, text string) (objects []object, err error) {
	list, err := yaml.UnmarshalWithJSONDecoder[*unstructured.Unstructured](strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	for _, wanted := range list {
		wanted.SetLabels(labels.Merge(wanted.GetLabels(), labels.Set{Label: string(a)}))
		o := object{wanted: wanted}
		if o.live, o.client, err = clients.Live(ctx, wanted.GroupVersionKind(), cache.MetaObjectToName(wanted)); apierrors.IsNotFound(err) && o.client != nil {
			o.live = nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", o, err)
		}
		o.claim = claimOn(o.live, a, running)
		objects = append(objects, o)
	}
	return objects, nil
}

// deploy fails if the object has come or changed since it was read, so it never takes over another's.
func (o object) deploy(ctx context.Context, clients *kube.Clients) (err error) {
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

func (o object) destroy(ctx context.Context) error {
	if o.claim != own || o.wanted.GetKind() == kindCRD {
		return nil
	}
	if err := o.client.Delete(ctx, o.wanted.GetName(), *metav1.NewPreconditionDeleteOptions(string(o.live.GetUID()))); kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("%s: %w", o, err)
	}
	return nil
}
