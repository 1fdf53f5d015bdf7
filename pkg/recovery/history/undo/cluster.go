package undo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/kube/objects"
)

const (
	// requestTimeout is longer than a webhook may take.
	requestTimeout = 40 * time.Second
	pollInterval   = 250 * time.Millisecond
	// collectorPatience is how long the garbage collector is given to delete an object whose owners are gone.
	collectorPatience = 5 * time.Second
)

// A Cluster is the live one.
type Cluster struct {
	client    dynamic.Interface
	discovery discovery.DiscoveryInterface
	records   localpath.Records
	// Patience bounds each wait: for a deletion to end, a CRD to be served, a volume to get its files, or a webhook to answer.
	Patience time.Duration
}

// Connect returns a Cluster without calling it.
func Connect(config *rest.Config, stuckAfter time.Duration) (c Cluster, err error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Timeout, config.WarningHandler = -1, requestTimeout, rest.NoWarnings{} // workers bounds the load
	c.Patience = stuckAfter
	if c.client, err = dynamic.NewForConfig(config); err == nil {
		c.discovery, err = discovery.NewDiscoveryClientForConfig(config)
	}
	if err == nil {
		c.records.Core, err = corev1client.NewForConfig(config)
	}
	return c, err
}

// Check fails unless the API answers.
func (c Cluster) Check() error {
	if _, err := c.discovery.ServerVersion(); err != nil {
		return fmt.Errorf("the Kubernetes API does not answer (%w); run `quorate status`", err)
	}
	return nil
}

// Look reads what a plan for the Selection depends on.
func (c Cluster) Look(ctx context.Context, s Selection) (Live, error) {
	live := Live{objects: map[objects.Ref]*objects.Object{}, served: map[schema.GroupResource][]string{}}
	// An aggregated API that is down, perhaps with the deleted namespace, holds nothing that is in etcd.
	_, lists, err := c.discovery.ServerGroupsAndResources()
	if _, partly := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); err != nil && !partly {
		return live, fmt.Errorf("list the cluster's APIs: %w", err)
	}
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, r := range list.APIResources {
			resource := schema.GroupResource{Group: version.Group, Resource: r.Name}
			live.served[resource] = append(live.served[resource], version.Version)
		}
	}

	// One list for each resource and namespace. A Service in any namespace may have taken an address.
	batches := map[objects.Ref][]objects.Ref{}
	for _, r := range s.lookups() {
		batch := objects.Ref{Resource: r.Resource}
		if r.Resource != objects.Services {
			batch.Namespace = r.Namespace
		}
		batches[batch] = append(batches[batch], r)
	}
	for _, batch := range slices.SortedFunc(maps.Keys(batches), objects.Ref.Compare) {
		served := live.served[batch.Resource]
		if len(served) == 0 {
			continue
		}
		version := served[0]
		if stored := s.objects[batches[batch][0]]; stored != nil && slices.Contains(served, stored.GroupVersionKind().Version) {
			version = stored.GroupVersionKind().Version
		}
		if err := c.list(ctx, batch, version, batches[batch], live); err != nil {
			return live, fmt.Errorf("list %s: %w", batch.Resource, err)
		}
	}
	// After the volumes, as one is deleted only once its folder is on record.
	live.trash, err = c.records.List(ctx)
	return live, err
}

func (c Cluster) list(ctx context.Context, batch objects.Ref, version string, wanted []objects.Ref, into Live) error {
	var options metav1.ListOptions
	all := batch.Resource == objects.Services
	if len(wanted) == 1 && !all {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", wanted[0].Name).String()
	}
	err := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		return c.resource(batch, version).List(ctx, page)
	}).EachListItemWithAlloc(ctx, options, func(item runtime.Object) error {
		o := item.(*objects.Object)
		r := objects.Ref{Resource: batch.Resource, Namespace: o.GetNamespace(), Name: o.GetName()}
		if _, found := slices.BinarySearchFunc(wanted, r, objects.Ref.Compare); found || all {
			into.objects[r] = o
		}
		return nil
	})
	if apierrors.IsNotFound(err) { // its CRD has just gone
		return nil
	}
	return err
}

func (c Cluster) resource(r objects.Ref, version string) dynamic.ResourceInterface {
	return c.client.Resource(r.Resource.WithVersion(version)).Namespace(r.Namespace)
}

// AwaitGone waits until the objects that are being deleted are gone, or Patience has passed, and looks again.
func (c Cluster) AwaitGone(ctx context.Context, s Selection, live Live) (Live, error) {
	waiting, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	// The end of one deletion may begin another: that of a claim's volume, or of an owner's dependents.
	for going := live.Going(s); len(going) > 0 && waiting.Err() == nil; going = live.Going(s) {
		// An object that has only lost its owners may stay, as the garbage collector cannot look up an owner whose CRD went too.
		// So it gets a short wait, after those that are terminating.
		next, limit := going[0], collectorPatience
		if i := slices.IndexFunc(going, live.isTerminating); i >= 0 {
			next, limit = going[i], c.Patience
		} else if i := slices.IndexFunc(going, live.isReleased); i >= 0 {
			next, limit = going[i], c.Patience
		}
		old := live.objects[next]
		stuck := wait.PollUntilContextTimeout(waiting, pollInterval, limit, false, func(ctx context.Context) (bool, error) {
			now, err := c.resource(next, old.GroupVersionKind().Version).Get(ctx, old.GetName(), metav1.GetOptions{})
			return apierrors.IsNotFound(err) || (err == nil && now.GetResourceVersion() != old.GetResourceVersion()), nil
		})
		var err error
		if live, err = c.Look(ctx, s); err != nil {
			return live, err
		} else if stuck != nil {
			break
		}
	}
	if root := live.objects[s.root]; root != nil && root.GetDeletionTimestamp() != nil {
		return live, fmt.Errorf("%s is still terminating after %s, and nothing was changed; `kubectl describe %s` shows what it waits for",
			s.root, c.Patience, s.root.Arguments())
	}
	return live, nil
}
