package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// A Component is one thing that quorate puts in place. Both methods can be run twice.
type Component interface {
	// Deploy makes it as it should be.
	Deploy(ctx context.Context) error
	// Destroy removes all that Deploy made. What is already gone is no error.
	Destroy(ctx context.Context) error
	// OnMissing calls missing whenever one of its objects is found not to exist, until ctx ends.
	OnMissing(ctx context.Context, missing func())
}

// OnMissing calls missing whenever an object is found not to exist, until ctx ends.
func (c *Clients) OnMissing(ctx context.Context, kind schema.GroupVersionKind, name cache.ObjectName, missing func()) {
	c.Watch(ctx, kind, name, func(_ *unstructured.Unstructured, exists bool) {
		if !exists {
			missing()
		}
	})
}
