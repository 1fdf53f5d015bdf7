// Package kube holds the Kubernetes clients that quorate's controllers share,
// and the few ways in which they write.
package kube

import (
	"context"
	"sync"
	"time"

	"github.com/rancher/lasso/pkg/cache"
	"github.com/rancher/lasso/pkg/client"
	"github.com/rancher/lasso/pkg/controller"
	"github.com/rancher/wrangler/v3/pkg/apply"
	wranglercoordination "github.com/rancher/wrangler/v3/pkg/generated/controllers/coordination.k8s.io/v1"
	wranglercore "github.com/rancher/wrangler/v3/pkg/generated/controllers/core/v1"
	"github.com/rancher/wrangler/v3/pkg/schemes"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/kube/internal/adopt"
)

// Timeout bounds one request to the Kubernetes API.
const Timeout = 5 * time.Second

// Clients reach the Kubernetes API. They can be made, and handlers registered,
// while no API server is up.
type Clients struct {
	kubernetes.Interface
	Nodes wranglercore.NodeController
	// MemberLeases watches only the Leases that members renew.
	MemberLeases wranglercoordination.LeaseController
	Dynamic      dynamic.Interface
	Apply        apply.Apply
	Events       record.EventRecorder

	// Watcher and dynamicWatcher are without the timeout, which would cut their watches.
	Watcher        kubernetes.Interface
	dynamicWatcher dynamic.Interface

	// resources holds the resource of each kind that has been looked up.
	resources   *sync.Map
	factory     controller.SharedControllerFactory
	broadcaster record.EventBroadcaster
}

// New returns clients for the server on the named Node.
func New(config *rest.Config, node string) (*Clients, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = 200, 400
	config.WarningHandler = rest.NoWarnings{}
	timed := rest.CopyConfig(config)
	timed.Timeout = Timeout
	clientset, err := kubernetes.NewForConfig(timed)
	if err != nil {
		return nil, err
	}

	// A fixed mapper needs no discovery, whose failure lasso would never retry.
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Node"), meta.RESTScopeRoot)
	lease := coordinationv1.SchemeGroupVersion.WithKind("Lease")
	mapper.Add(lease, meta.RESTScopeNamespace)
	caches := &cache.SharedCacheFactoryOptions{
		KindNamespace: map[schema.GroupVersionKind]string{lease: metav1.NamespaceSystem},
		KindTweakList: map[schema.GroupVersionKind]cache.TweakListOptionsFunc{
			lease: func(o *metav1.ListOptions) { o.LabelSelector = names.LabelMemberLease },
		},
	}
	compact := rest.CopyConfig(config)
	compact.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	shared, err := client.NewSharedClientFactory(compact, &client.SharedClientFactoryOptions{Mapper: mapper, Scheme: schemes.All})
	if err != nil {
		return nil, err
	}
	c := &Clients{
		resources: new(sync.Map),
		Interface: clientset,
		factory:   controller.NewSharedControllerFactory(cache.NewSharedCachedFactory(neverAsleep{shared}, caches), nil),
		// The default would drop all but the first 25 Events about one Node.
		broadcaster: record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{BurstSize: 200, QPS: 1})),
	}
	c.Nodes = wranglercore.New(c.factory).Node()
	c.MemberLeases = wranglercoordination.New(c.factory).Lease()
	if c.Dynamic, err = dynamic.NewForConfig(timed); err != nil {
		return nil, err
	}
	if c.Watcher, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	if c.dynamicWatcher, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	c.Apply = apply.New(clientset.Discovery(), adopt.Clients(c.Dynamic))
	c.Events = c.broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "quorate", Host: node})
	return c, nil
}

// Run runs the registered handlers until ctx ends.
func (c *Clients) Run(ctx context.Context) error {
	c.broadcaster.StartRecordingToSink(&typedcore.EventSinkImpl{Interface: c.CoreV1().Events("")})
	defer c.broadcaster.Shutdown()
	if err := c.factory.Start(ctx, 2); err != nil && ctx.Err() == nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// neverAsleep switches off lasso's health check, which sleeps for 15 s after
// each failure and cannot be cancelled. The config's Dial does the waiting.
type neverAsleep struct{ client.SharedClientFactory }

func (neverAsleep) IsHealthy(context.Context) bool { return true }
