package kube

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const groupIndex = "group"

// An Informer says which objects to watch and keep a copy of.
type Informer[T runtime.Object] struct {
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
	// Groups, if set, returns those under which [Cache.In] finds an object.
	Groups func(T) []string

	// untyped, if set, takes the place of Client and Resource.
	untyped func() (dynamic.NamespaceableResourceInterface, error)
}

// Untyped returns an Informer for a resource that has no typed client.
func (c *Clients) Untyped(resource schema.GroupVersionResource) Informer[*unstructured.Unstructured] {
	return Informer[*unstructured.Unstructured]{untyped: func() (dynamic.NamespaceableResourceInterface, error) {
		return c.dynamicWatcher.Resource(resource), nil
	}}
}

// A Change is an object that has come, changed or gone.
type Change[T runtime.Object] struct {
	Name cache.ObjectName
	// Object is the last state of one that is gone, or nil if the watch has missed its deletion.
	Object T
	Exists bool
}

// Start copies the objects in the background until ctx ends, and calls changed after each change. example is an empty object.
func (i Informer[T]) Start(ctx context.Context, example T, changed func()) Cache[T] {
	return i.Follow(ctx, example, func(Change[T]) { changed() })
}

// Follow is Start for a caller that must know what has changed.
func (i Informer[T]) Follow(ctx context.Context, example T, changed func(Change[T])) Cache[T] {
	tell := func(state any, exists bool) {
		name, _ := cache.DeletionHandlingObjectToName(state) // all that is in a store has a name
		object, _ := state.(T)
		changed(Change[T]{name, object, exists})
	}
	indexers := cache.Indexers{}
	if i.Groups != nil {
		indexers[groupIndex] = func(object any) ([]string, error) { return i.Groups(object.(T)), nil }
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		Indexers:      indexers,
		ListerWatcher: i.listWatch(),
		ObjectType:    example,
		Transform: func(object any) (any, error) {
			if typed, ok := object.(T); ok && i.Trim != nil {
				return i.Trim(typed), nil
			}
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(state any) { tell(state, true) },
			DeleteFunc: func(state any) { tell(state, false) },
			UpdateFunc: func(old, now any) {
				if i.Same == nil || !i.Same(old.(T), now.(T)) {
					tell(now, true)
				}
			},
		},
	})
	// It retries by itself while the API or a CRD is away, which others report.
	go informer.RunWithContext(klog.NewContext(ctx, klog.Logger{}))
	return Cache[T]{store.(cache.Indexer), informer.HasSynced}
}

func (i Informer[T]) listWatch() *cache.ListWatch {
	filter := func(options *metav1.ListOptions) {
		if options.LabelSelector = i.Labels; i.Only.Name != "" {
			options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, i.Only.Name).String()
		}
	}
	if i.untyped == nil {
		return cache.NewFilteredListWatchFromClient(inProtobuf{i.Client}, i.Resource, i.Only.Namespace, filter)
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			client, err := i.untyped()
			if err != nil {
				return nil, err
			}
			filter(&options)
			return client.Namespace(i.Only.Namespace).List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			client, err := i.untyped()
			if err != nil {
				return nil, err
			}
			filter(&options)
			return client.Namespace(i.Only.Namespace).Watch(ctx, options)
		},
	}
}

// inProtobuf asks as the typed clients do. A bare REST client asks for JSON, which costs both sides several times the CPU.
type inProtobuf struct{ cache.Getter }

func (g inProtobuf) Get() *rest.Request { return g.Getter.Get().UseProtobufAsDefault() }

// A Cache is an Informer's copy. Its objects must not be changed.
type Cache[T runtime.Object] struct {
	store cache.Indexer
	// Synced reports whether it has been filled.
	Synced cache.InformerSynced
}

// All returns the objects, sorted by namespace and name, so that equal lists lead to equal decisions.
func (c Cache[T]) All() []T { return c.sorted(c.store.ListKeys()) }

// In is All for some of the Informer's Groups. Its cost does not depend on the others.
func (c Cache[T]) In(groups ...string) []T {
	var keys []string
	for _, group := range groups {
		found, _ := c.store.IndexKeys(groupIndex, group) // fails only without Groups
		keys = append(keys, found...)
	}
	return c.sorted(keys)
}

// Has reports whether an object exists.
func (c Cache[T]) Has(name cache.ObjectName) bool {
	_, exists, _ := c.store.GetByKey(name.String())
	return exists
}

func (c Cache[T]) sorted(keys []string) []T {
	slices.Sort(keys)
	typed := make([]T, 0, len(keys))
	for _, key := range slices.Compact(keys) {
		if object, exists, _ := c.store.GetByKey(key); exists { // a store in memory does not fail
			typed = append(typed, object.(T))
		}
	}
	return typed
}

// AwaitSync reports whether all caches were filled before ctx ended.
func AwaitSync(ctx context.Context, synced ...cache.InformerSynced) bool {
	return cache.WaitForCacheSync(ctx.Done(), synced...)
}

// Watch runs an Informer for one object until ctx ends. It calls seen with each new state of the object.
// exists is false if the object is absent at first or has been deleted; the state is then its last, or nil.
func (c *Clients) Watch(ctx context.Context, kind schema.GroupVersionKind, object cache.ObjectName,
	seen func(state *unstructured.Unstructured, exists bool),
) {
	informer := Informer[*unstructured.Unstructured]{Only: object, untyped: func() (dynamic.NamespaceableResourceInterface, error) {
		resource, err := c.resourceOf(kind)
		return c.dynamicWatcher.Resource(resource), err
	}}
	copied := informer.Follow(ctx, &unstructured.Unstructured{}, func(c Change[*unstructured.Unstructured]) { seen(c.Object, c.Exists) })
	go func() {
		if AwaitSync(ctx, copied.Synced) && len(copied.All()) == 0 {
			seen(nil, false)
		}
	}()
}

// OnMissing calls missing whenever an object is found not to exist, until ctx ends.
func (c *Clients) OnMissing(ctx context.Context, kind schema.GroupVersionKind, name cache.ObjectName, missing func()) {
	c.Watch(ctx, kind, name, func(_ *unstructured.Unstructured, exists bool) {
		if !exists {
			missing()
		}
	})
}
