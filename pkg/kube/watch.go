package kube

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Watch watches one object in the background until ctx ends. It calls seen with each new state of the object.
// exists is false if the object is absent at first or has been deleted; the state is then its last, or nil.
func (c *Clients) Watch(ctx context.Context, kind schema.GroupVersionKind, object cache.ObjectName,
	seen func(state *unstructured.Unstructured, exists bool),
) {
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, object.Name).String()
	exists := func(state any) { seen(state.(*unstructured.Unstructured), true) }
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
				resource, err := c.resourceOf(kind)
				if err != nil {
					return nil, err
				}
				o.FieldSelector = byName
				return c.DynamicWatcher.Resource(resource).Namespace(object.Namespace).List(ctx, o)
			},
			WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
				resource, err := c.resourceOf(kind)
				if err != nil {
					return nil, err
				}
				o.FieldSelector = byName
				return c.DynamicWatcher.Resource(resource).Namespace(object.Namespace).Watch(ctx, o)
			},
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    exists,
			UpdateFunc: func(_, state any) { exists(state) },
			DeleteFunc: func(deleted any) {
				last, _ := deleted.(*unstructured.Unstructured)
				seen(last, false)
			},
		},
	})
	// It retries by itself while the API or a CRD is away, which others report.
	go informer.RunWithContext(klog.NewContext(ctx, klog.Logger{}))
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) && len(store.ListKeys()) == 0 {
			seen(nil, false)
		}
	}()
}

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
