package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// OnMissing watches one object in the background until ctx ends. It calls missing if the object is
// absent at first, and each time that it is deleted. last is its final state, or nil if that was not seen.
func (c *Clients) OnMissing(ctx context.Context, resource schema.GroupVersionResource, object cache.ObjectName,
	missing func(last *unstructured.Unstructured),
) {
	client := c.watcher.Resource(resource).Namespace(object.Namespace)
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, object.Name).String()
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
				o.FieldSelector = byName
				return client.List(ctx, o)
			},
			WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
				o.FieldSelector = byName
				return client.Watch(ctx, o)
			},
		},
		Handler: cache.ResourceEventHandlerFuncs{DeleteFunc: func(deleted any) {
			last, _ := deleted.(*unstructured.Unstructured)
			missing(last)
		}},
	})
	// It retries by itself while the API or a CRD is away, which others report.
	go informer.RunWithContext(klog.NewContext(ctx, klog.Logger{}))
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) && len(store.ListKeys()) == 0 {
			missing(nil)
		}
	}()
}
