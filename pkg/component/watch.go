package component

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"
)

// OnMissing watches the objects of one of this package's components in the background, until ctx ends.
// It calls missing, which must not block, for each that is absent at first or is deleted later.
func OnMissing(ctx context.Context, c Component, missing func()) {
	seen := func(_ *unstructured.Unstructured, exists bool) {
		if !exists {
			missing()
		}
	}
	switch c := c.(type) {
	case lease:
		c.kube.Watch(ctx, coordinationv1.SchemeGroupVersion.WithKind("Lease"), cache.NewObjectName(metav1.NamespaceSystem, c.Name), seen)
	case objects:
		list, _ := c.list() // Deploy reports the error
		for _, object := range list {
			c.kube.Watch(ctx, object.GroupVersionKind(), cache.MetaObjectToName(object), seen)
		}
	}
}
