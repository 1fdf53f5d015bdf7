// Package cached keeps typed copies of Kubernetes objects, for controllers that decide from all of them at once.
package cached

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// A Source says what to copy.
type Source[T runtime.Object] struct {
	// Client is the REST client of the resource's group. It must have no timeout.
	Client   cache.Getter
	Resource string
	// Only, if set, names the one object to copy. Without a name, it limits the copy to a namespace.
	Only cache.ObjectName
	// Labels, if set, selects the objects to copy.
	Labels string
	// Trim, if set, returns as much of an object as is worth its memory.
	Trim func(T) T
	// Same, if set, reports whether an update is of no interest.
	Same func(old, now T) bool
}

// A List is a copy that is kept current. Its objects must not be changed.
type List[T runtime.Object] struct {
	store cache.Store
	// Synced reports whether it has been filled.
	Synced cache.InformerSynced
}

// Start copies the objects in the background until ctx ends, and calls changed after each change. example is an empty object.
func (s Source[T]) Start(ctx context.Context, example T, changed func()) List[T] {
	selector := fields.Everything()
	if s.Only.Name != "" {
		selector = fields.OneTermEqualSelector("metadata.name", s.Only.Name)
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(s.Client, s.Resource, s.Only.Namespace, func(options *metav1.ListOptions) {
			options.FieldSelector, options.LabelSelector = selector.String(), s.Labels
		}),
		ObjectType: example,
		Transform: func(object any) (any, error) {
			if typed, ok := object.(T); ok && s.Trim != nil {
				return s.Trim(typed), nil
			}
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { changed() },
			DeleteFunc: func(any) { changed() },
			UpdateFunc: func(old, now any) {
				if s.Same == nil || !s.Same(old.(T), now.(T)) {
					changed()
				}
			},
		},
	})
	// It retries by itself while the API is away, which others report.
	go informer.RunWithContext(klog.NewContext(ctx, klog.Logger{}))
	return List[T]{store, informer.HasSynced}
}

// All returns the objects, sorted by namespace and name, so that equal lists lead to equal decisions.
func (l List[T]) All() []T {
	keys := l.store.ListKeys()
	slices.Sort(keys)
	typed := make([]T, 0, len(keys))
	for _, key := range keys {
		if object, exists, _ := l.store.GetByKey(key); exists { // a store in memory does not fail
			typed = append(typed, object.(T))
		}
	}
	return typed
}

// Await reports whether all lists were filled before ctx ended.
func Await(ctx context.Context, synced ...cache.InformerSynced) bool {
	return cache.WaitForCacheSync(ctx.Done(), synced...)
}
