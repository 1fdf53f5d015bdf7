package addons

import (
	"bytes"
	"context"
	_ "embed" // for the policy
	"fmt"
	"slices"
	"text/template"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/rancher/wrangler/v3/pkg/yaml"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/kube"
)

// CRDs returns quorate's CustomResourceDefinitions.
func CRDs(clients *kube.Clients) kube.Component { return objectSet{clients, "crds", v1alpha1.CRD} }

//go:embed node-policy.yaml
var nodePolicy string

// NodePolicy returns the admission policy that keeps kubelets away from the
// annotations and the finalizer, which NodeRestriction does not guard.
func NodePolicy(clients *kube.Clients) kube.Component {
	return objectSet{clients, "node-policy", render(nodePolicy, struct{ Prefix, Finalizer string }{names.AnnotationPrefix, names.Finalizer})}
}

//go:embed size-policy.yaml
var sizePolicy []byte

// SizePolicy returns the admission policy that warns of an even size.
func SizePolicy(clients *kube.Clients) kube.Component {
	return objectSet{clients, "size-policy", sizePolicy}
}

// Objects returns a fixed set of objects, from YAML. Its name must never change.
func Objects(clients *kube.Clients, name string, yaml []byte) kube.Component {
	return objectSet{clients, name, yaml}
}

// render fills in one of this package's templates. Only a bug can make it fail.
func render[T any](text string, values T) []byte {
	var out bytes.Buffer
	if err := template.Must(template.New("").Parse(text)).Execute(&out, values); err != nil {
		panic(err)
	}
	return out.Bytes()
}

// objectSet is a fixed set of objects. It is applied as manifests are, so one that a later release drops is deleted.
type objectSet struct {
	kube *kube.Clients
	name string
	yaml []byte
}

func (o objectSet) setID() string { return "quorate-addon/" + o.name }

func (o objectSet) Deploy(ctx context.Context) error {
	list, err := yaml.ToObjects(bytes.NewReader(o.yaml))
	if err != nil {
		return err
	}
	owner := v1alpha1.Resource.GroupVersion().WithKind(v1alpha1.Kind)
	return o.kube.Apply.WithContext(ctx).WithOwnerKey(v1alpha1.Name, owner).WithSetID(o.setID()).WithDynamicLookup().ApplyObjects(list...)
}

func (o objectSet) Destroy(ctx context.Context) error {
	list, err := o.list()
	if err != nil {
		return err
	}
	for _, object := range slices.Backward(list) {
		live, client, err := o.kube.Live(ctx, object.GroupVersionKind(), cache.MetaObjectToName(object))
		if err == nil && o.owns(live) {
			err = client.Delete(ctx, object.GetName(), metav1.DeleteOptions{})
		}
		if kube.IgnoreNotFound(err) != nil {
			return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

func (o objectSet) OnMissing(ctx context.Context, missing func()) {
	list, _ := o.list() // Deploy reports the error
	for _, object := range list {
		o.kube.OnMissing(ctx, object.GroupVersionKind(), cache.MetaObjectToName(object), missing)
	}
}

// owns is false for an operator's own object of the same name.
func (o objectSet) owns(live *unstructured.Unstructured) bool {
	if id, applied := live.GetAnnotations()[apply.LabelID]; applied {
		return id == o.setID()
	}
	// Release v0.1 deploys by server-side apply.
	return slices.ContainsFunc(live.GetManagedFields(), func(f metav1.ManagedFieldsEntry) bool {
		return f.Manager == "quorate" && f.Operation == metav1.ManagedFieldsOperationApply
	})
}

func (o objectSet) list() ([]*unstructured.Unstructured, error) {
	return yaml.UnmarshalWithJSONDecoder[*unstructured.Unstructured](bytes.NewReader(o.yaml))
}
