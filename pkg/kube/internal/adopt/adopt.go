// Package adopt lets wrangler's apply take over any object that exists already.
//
// Wrangler tries to create an object that it has not labelled, and takes it over if the answer is
// AlreadyExists. But the API server checks quotas, cluster IPs and node ports before it checks the
// name. So a Service with a fixed address is refused for the address that it holds itself.
package adopt

import (
	"context"

	"github.com/rancher/wrangler/v3/pkg/apply"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// Clients returns clients whose Create in a namespace answers AlreadyExists whenever that is true.
func Clients(client dynamic.Interface) apply.ClientFactory {
	return func(resource schema.GroupVersionResource) (dynamic.NamespaceableResourceInterface, error) {
		return anyNamespace{client.Resource(resource), resource.GroupResource()}, nil
	}
}

type anyNamespace struct {
	dynamic.NamespaceableResourceInterface
	resource schema.GroupResource
}

func (c anyNamespace) Namespace(name string) dynamic.ResourceInterface {
	return inNamespace{c.NamespaceableResourceInterface.Namespace(name), c.resource}
}

type inNamespace struct {
	dynamic.ResourceInterface
	resource schema.GroupResource
}

func (c inNamespace) Create(ctx context.Context, object *unstructured.Unstructured, options metav1.CreateOptions, subresources ...string,
) (*unstructured.Unstructured, error) {
	created, err := c.ResourceInterface.Create(ctx, object, options, subresources...)
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		if _, getErr := c.Get(ctx, object.GetName(), metav1.GetOptions{}); getErr == nil {
			return nil, apierrors.NewAlreadyExists(c.resource, object.GetName())
		}
	}
	return created, err
}
