package helmchart

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"quorate.dev/quorate/pkg/apis/helm/v1"
	"quorate.dev/quorate/pkg/kube"
)

// Finalizer keeps a HelmChart until its release is uninstalled.
const Finalizer = "quorate.dev/helm-release"

// Objects holds the CRDs.
var Objects = v1.ChartCRD + v1.ConfigCRD

const (
	// workers is how many charts are installed at once. One's hook may wait for another.
	workers = 4
	// recheckInterval is how soon a change of a Secret or a static file counts. Neither is watched.
	recheckInterval = 30 * time.Second
	// unfinished is the digest while a release may be between two states.
	unfinished = "unfinished"
)

// Controller keeps the releases. One runs in a cluster.
type Controller struct {
	Kube   *kube.Clients
	Static Static
	// Kubeconfig is the file with which Helm reaches the API, and Scratch a folder for it alone.
	Kubeconfig, Scratch string

	// described holds the UID of each HelmChart whose release has been asked for its version.
	described sync.Map
}

// Run returns when ctx ends, and no Helm runs any more.
func (c *Controller) Run(ctx context.Context) {
	_ = os.RemoveAll(c.Scratch) // what a kill has left; a Job reports a folder that does not work
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](time.Second, 5*time.Minute))
	c.watch(ctx, v1.Charts, queue)
	c.watch(ctx, v1.Configs, queue)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for name, stop := queue.Get(); !stop; name, stop = queue.Get() {
				if exists, err := c.reconcile(ctx, name); err != nil {
					queue.AddRateLimited(name)
				} else if queue.Forget(name); exists {
					queue.AddAfter(name, recheckInterval)
				}
				queue.Done(name)
			}
		})
	}
	<-ctx.Done()
	queue.ShutDown()
	running.Wait()
}

func (c *Controller) watch(ctx context.Context, resource schema.GroupVersionResource, queue workqueue.TypedRateLimitingInterface[cache.ObjectName]) {
	informer := c.Kube.Untyped(resource)
	// A chart is read afresh for each Job, so only its metadata is kept.
	informer.Trim = func(u *unstructured.Unstructured) *unstructured.Unstructured {
		delete(u.Object, "spec")
		return u
	}
	informer.Same = sameInputs
	informer.Follow(ctx, &unstructured.Unstructured{}, func(change kube.Change[*unstructured.Unstructured]) {
		queue.Forget(change.Name)
		queue.Add(change.Name)
	})
}

func get[T any](ctx context.Context, clients *kube.Clients, resource schema.GroupVersionResource, name cache.ObjectName) (*T, error) {
	object := new(T)
	live, err := clients.Dynamic.Resource(resource).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return object, err
	}
	return object, runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, object)
}

func (c *Controller) reconcile(ctx context.Context, name cache.ObjectName) (exists bool, err error) {
	chart, err := get[v1.HelmChart](ctx, c.Kube, v1.Charts, name)
	if err != nil {
		return false, kube.IgnoreNotFound(err)
	}
	in := &inputs{Controller: c, chart: chart, written: map[string][]string{}}
	switch {
	case metav1.HasAnnotation(chart.ObjectMeta, AnnotationUnmanaged):
		return false, setFinalizer(ctx, c.Kube, chart, false)
	case chart.DeletionTimestamp != nil:
		err = c.uninstall(ctx, in)
	default:
		err = in.explain(c.install(ctx, in))
	}
	if err == nil || ctx.Err() != nil || apierrors.IsConflict(err) {
		return true, err
	}
	// The message stays out of the log and of Events, which more users can read: Helm's errors can quote values.
	pointer := fmt.Sprintf("`kubectl -n %s describe helmchart %s` says why", name.Namespace, name.Name)
	if !HasFailed(chart.Status) {
		logrus.Warnf("HelmChart %s has failed; %s", name, pointer)
	}
	c.event(chart, corev1.EventTypeWarning, v1.Failed, "It has failed; "+pointer)
	return true, errors.Join(err, c.patchStatus(ctx, chart, failedStatus(chart.Status, err)))
}

func (c *Controller) event(chart *v1.HelmChart, kind, reason, message string) {
	c.Kube.Events.Event(&corev1.ObjectReference{APIVersion: chart.APIVersion, Kind: chart.Kind, Namespace: chart.Namespace, Name: chart.Name, UID: chart.UID}, kind, reason, message)
}

func (c *Controller) patchStatus(ctx context.Context, chart *v1.HelmChart, status v1.Status) error {
	if equality.Semantic.DeepEqual(chart.Status, status) {
		return nil
	}
	// The UID keeps it off a later HelmChart of the same name.
	patch, _ := json.Marshal(struct { // it always marshals
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   v1.Status         `json:"status"`
	}{metav1.ObjectMeta{UID: chart.UID}, status})
	_, err := c.Kube.Dynamic.Resource(v1.Charts).Namespace(chart.Namespace).Patch(ctx, chart.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	if err == nil {
		chart.Status = status
	}
	return err
}

func setFinalizer(ctx context.Context, clients *kube.Clients, chart metav1.Object, wanted bool) error {
	if slices.Contains(chart.GetFinalizers(), Finalizer) == wanted {
		return nil
	}
	var change struct {
		Metadata struct {
			ResourceVersion string   `json:"resourceVersion"`
			Finalizers      []string `json:"finalizers"`
		} `json:"metadata"`
	}
	meta := &change.Metadata
	meta.ResourceVersion, meta.Finalizers = chart.GetResourceVersion(), slices.DeleteFunc(slices.Clone(chart.GetFinalizers()), func(f string) bool { return f == Finalizer })
	if wanted {
		meta.Finalizers = append(meta.Finalizers, Finalizer)
	}
	patch, _ := json.Marshal(change) // it always marshals
	_, err := clients.Dynamic.Resource(v1.Charts).Namespace(chart.GetNamespace()).Patch(ctx, chart.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	return kube.IgnoreNotFound(err)
}

// Withdraw takes the finalizer off all HelmCharts, so that they can be deleted without a Controller. Their releases stay.
func Withdraw(ctx context.Context, clients *kube.Clients) error {
	list, err := clients.Dynamic.Resource(v1.Charts).List(ctx, metav1.ListOptions{})
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	for _, chart := range list.Items {
		err = errors.Join(err, setFinalizer(ctx, clients, &chart, false))
	}
	return err
}
