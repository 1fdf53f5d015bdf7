package component

import (
	"bytes"
	"context"
	_ "embed" // for the policy
	"fmt"
	"iter"
	"slices"
	"text/template"

	"github.com/rancher/wrangler/v3/pkg/yaml"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/kube"
)

// CRDs returns quorate's CustomResourceDefinitions.
func CRDs(clients *kube.Clients) Component { return objects{clients, v1alpha1.CRD} }

//go:embed node-policy.yaml
var nodePolicy string

// NodePolicy returns the admission policy that keeps kubelets away from the
// annotations and the finalizer, which NodeRestriction does not guard.
func NodePolicy(clients *kube.Clients) Component {
	return objects{clients, render(nodePolicy, struct{ Prefix, Finalizer string }{names.AnnotationPrefix, names.Finalizer})}
}

//go:embed size-policy.yaml
var sizePolicy []byte

// SizePolicy returns the admission policy that warns of an even size.
func SizePolicy(clients *kube.Clients) Component { return objects{clients, sizePolicy} }

// render fills in one of this package's templates. Only a bug can make it fail.
func render[T any](text string, values T) []byte {
	var out bytes.Buffer
	if err := template.Must(template.New("").Parse(text)).Execute(&out, values); err != nil {
		panic(err)
	}
	return out.Bytes()
}

const fieldManager = "quorate"

// objects is a fixed set of objects, kept by server-side apply.
type objects struct {
	kube *kube.Clients
	yaml []byte
}

func (o objects) Deploy(ctx context.Context) error {
	return o.each(slices.All, func(client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
		_, err := client.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
		return err
	})
}

func (o objects) Destroy(ctx context.Context) error {
	return o.each(slices.Backward, func(client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
		// An operator's own object of the same name is not quorate's to delete.
		live, err := client.Get(ctx, object.GetName(), metav1.GetOptions{})
		if err != nil || !slices.ContainsFunc(live.GetManagedFields(), func(f metav1.ManagedFieldsEntry) bool {
			return f.Manager == fieldManager && f.Operation == metav1.ManagedFieldsOperationApply
		}) {
			return kube.IgnoreNotFound(err)
		}
		return kube.IgnoreNotFound(client.Delete(ctx, object.GetName(), metav1.DeleteOptions{}))
	})
}

func (o objects) list() ([]*unstructured.Unstructured, error) {
	return yaml.UnmarshalWithJSONDecoder[*unstructured.Unstructured](bytes.NewReader(o.yaml))
}

// resourceOf guesses, which is right for the built-in kinds used here.
func resourceOf(object *unstructured.Unstructured) schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return resource
}

func (o objects) each(order func([]*unstructured.Unstructured) iter.Seq2[int, *unstructured.Unstructured], do func(dynamic.ResourceInterface, *unstructured.Unstructured) error) error {
	list, err := o.list()
	if err != nil {
		return err
	}
	for _, object := range order(list) {
		if err := do(o.kube.Dynamic.Resource(resourceOf(object)).Namespace(object.GetNamespace()), object); err != nil {
			return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}
