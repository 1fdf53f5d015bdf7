package kube

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

// Live returns an object as the API has it now, and a client for its kind.
func (c *Clients) Live(ctx context.Context, kind schema.GroupVersionKind, object cache.ObjectName,
) (*unstructured.Unstructured, dynamic.ResourceInterface, error) {
	resource, err := c.resourceOf(kind)
	if err != nil {
		return nil, nil, err
	}
	client := c.Dynamic.Resource(resource).Namespace(object.Namespace)
	live, err := client.Get(ctx, object.Name, metav1.GetOptions{})
	return live, client, err
}

// resourceOf asks the API for a kind's resource, once.
func (c *Clients) resourceOf(kind schema.GroupVersionKind) (schema.GroupVersionResource, error) {
	if known, ok := c.resources.Load(kind); ok {
		return known.(schema.GroupVersionResource), nil
	}
	list, err := c.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
	if err != nil {
		return schema.GroupVersionResource{}, err
	}
	for _, r := range list.APIResources {
		if r.Kind == kind.Kind && !strings.Contains(r.Name, "/") {
			c.resources.Store(kind, kind.GroupVersion().WithResource(r.Name))
			return c.resourceOf(kind)
		}
	}
	return schema.GroupVersionResource{}, fmt.Errorf("the Kubernetes API does not serve %s", kind)
}
