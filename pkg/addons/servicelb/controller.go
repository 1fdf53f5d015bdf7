package servicelb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// nodeInterval is how soon a Node's new labels or addresses count, or a failed write is tried again.
	nodeInterval = 2 * time.Second
	// eventInterval repeats an Event before the API server forgets it.
	eventInterval = 30 * time.Minute
)

// Controller keeps the Services' addresses. One runs in a cluster.
type Controller struct {
	Kube    *kube.Clients
	Servers func() []model.Server

	// told holds the last Event about each Service.
	told map[types.UID]event
}

type event struct {
	message string
	time    time.Time
}

// Run returns when ctx ends.
func (c *Controller) Run(ctx context.Context) {
	wake := watched.NewTrigger()
	services := kube.Informer[*corev1.Service]{Client: c.Kube.Watcher.CoreV1().RESTClient(), Resource: "services"}.Start(ctx, &corev1.Service{}, wake.Fire)
	endpoints := kube.Informer[*discoveryv1.EndpointSlice]{
		Client: c.Kube.Watcher.DiscoveryV1().RESTClient(), Resource: "endpointslices", Trim: trimSlice,
	}.Start(ctx, &discoveryv1.EndpointSlice{}, wake.Fire)
	if !kube.AwaitSync(ctx, services.Synced, endpoints.Synced, c.Kube.Nodes.Informer().HasSynced) {
		return
	}
	nodes := c.Kube.Nodes.Informer()
	handler, err := nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(old, now any) {
		if isReady(old.(*corev1.Node)) != isReady(now.(*corev1.Node)) {
			wake.Fire()
		}
	}})
	if err != nil { // the informer has stopped
		return
	}
	defer func() { _ = nodes.RemoveEventHandler(handler) }()
	run.Loop{Name: "give LoadBalancer Services their addresses", Every: nodeInterval, Wake: wake.Fired}.Run(ctx, func(ctx context.Context) error {
		defer watched.Pause(ctx, 100*time.Millisecond, nil) // so that a burst of changes takes one step
		nodes := c.Kube.AllNodes()
		return c.reconcile(ctx, View{Services: services.All(), Nodes: nodes, Endpoints: endpoints.All(), Reserved: Reserved(c.Servers())})
	})
}

func trimSlice(s *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	trimmed := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Namespace: s.Namespace, ResourceVersion: s.ResourceVersion, Labels: s.Labels}}
	for _, e := range s.Endpoints {
		trimmed.Endpoints = append(trimmed.Endpoints, discoveryv1.Endpoint{NodeName: e.NodeName, Conditions: e.Conditions})
	}
	return trimmed
}

func (c *Controller) reconcile(ctx context.Context, v View) (err error) {
	told := map[types.UID]event{}
	for _, o := range Decide(v) {
		if o.Reason != "" {
			last := c.told[o.Service.UID]
			if last.message != o.Message || time.Since(last.time) > eventInterval {
				c.Kube.Events.Event(o.Service, corev1.EventTypeWarning, o.Reason, o.Message)
				last = event{o.Message, time.Now()}
			}
			told[o.Service.UID] = last
		}
		// After a conflict, the newer Service wakes the loop.
		if failure := setIngress(ctx, c.Kube, o.Service, o.Ingress); !apierrors.IsConflict(failure) {
			err = errors.Join(err, failure)
		}
	}
	c.told = told
	return err
}

func setIngress(ctx context.Context, clients *kube.Clients, s *corev1.Service, ingress []corev1.LoadBalancerIngress) error {
	if equality.Semantic.DeepEqual(s.Status.LoadBalancer.Ingress, ingress) {
		return nil
	}
	next := s.DeepCopy()
	next.Status.LoadBalancer.Ingress = ingress
	if _, err := clients.CoreV1().Services(s.Namespace).UpdateStatus(ctx, next, metav1.UpdateOptions{FieldManager: Manager}); kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("the status of Service %s: %w", cache.MetaObjectToName(s), err)
	}
	return nil
}

// Withdraw takes away all addresses that a Controller has given.
func Withdraw(ctx context.Context, clients *kube.Clients) error {
	list, err := clients.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, s := range slices.DeleteFunc(list.Items, func(s corev1.Service) bool { return !wrote(&s) }) {
		err = errors.Join(err, setIngress(ctx, clients, &s, nil))
	}
	return err
}
