package helmchart

import (
	"cmp"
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
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	v1 "quorate.dev/quorate/internal/helmchart/v1"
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
	add := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			queue.Forget(name)
			queue.Add(name)
		}
	}
	informer := dynamicinformer.NewFilteredDynamicInformer(c.Kube.DynamicWatcher, resource, "", 0, nil, nil).Informer()
	// Neither call fails before the informer runs. A chart is read afresh for each Job, so only its metadata is kept.
	_ = informer.SetTransform(func(object any) (any, error) {
		if u, ok := object.(*unstructured.Unstructured); ok {
			delete(u.Object, "spec")
		}
		return object, nil
	})
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: add, DeleteFunc: add, UpdateFunc: func(before, after any) {
		old, now := before.(*unstructured.Unstructured), after.(*unstructured.Unstructured)
		if old.GetUID() != now.GetUID() || old.GetGeneration() != now.GetGeneration() || !equality.Semantic.DeepEqual(old.GetAnnotations(), now.GetAnnotations()) {
			add(now)
		}
	}})
	go informer.RunWithContext(klog.NewContext(ctx, klog.Logger{}))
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
	switch {
	case metav1.HasAnnotation(chart.ObjectMeta, AnnotationUnmanaged):
		return false, setFinalizer(ctx, c.Kube, chart, false)
	case chart.DeletionTimestamp != nil:
		err = c.uninstall(ctx, chart)
	default:
		err = c.install(ctx, chart)
	}
	if err == nil || ctx.Err() != nil || apierrors.IsConflict(err) {
		return true, err
	}
	// The message stays out of the log: Helm's errors can quote values.
	if !HasFailed(chart.Status) {
		logrus.Warnf("HelmChart %s has failed; `kubectl -n %s describe helmchart %s` says why", name, name.Namespace, name.Name)
	}
	message := fmt.Sprintf("%.2000s", err)
	c.event(chart, corev1.EventTypeWarning, v1.Failed, message)
	return true, errors.Join(err, c.setStatus(ctx, chart, chart.Status, metav1.ConditionTrue, v1.Failed, message))
}

func (c *Controller) install(ctx context.Context, chart *v1.HelmChart) error {
	config, err := get[v1.HelmChartConfig](ctx, c.Kube, v1.Configs, cache.MetaObjectToName(chart))
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	core := c.Kube.CoreV1()
	j, err := Plan(chart, config.Spec, Lookup{
		Secret: func(name string) (*corev1.Secret, error) {
			return core.Secrets(chart.Namespace).Get(ctx, name, metav1.GetOptions{})
		},
		ConfigMap: func(name string) (*corev1.ConfigMap, error) {
			return core.ConfigMaps(chart.Namespace).Get(ctx, name, metav1.GetOptions{})
		},
		Static: func(path string) ([]byte, error) { return c.Static.Read(ctx, path) },
	})
	if err != nil {
		return err
	}
	if err := errors.Join(c.checkPlace(ctx, chart, j.Place), setFinalizer(ctx, c.Kube, chart, true)); err != nil {
		return err
	}
	status := chart.Status
	if status.Digest != j.Digest {
		if status.Release = &j.Place; !j.AsIs {
			status.Digest = unfinished
		}
		// A failure stays on show while it is tried again.
		if !HasFailed(status) {
			err = c.setStatus(ctx, chart, status, metav1.ConditionFalse, "Installing", "")
		} else {
			err = c.patchStatus(ctx, chart, status)
		}
		if err != nil {
			return err
		}
		done, err := runChild(ctx, j, c.Kubeconfig, c.Scratch)
		if err != nil {
			return err
		}
		logrus.Infof("HelmChart %s: %s", cache.MetaObjectToName(chart), done)
		c.event(chart, corev1.EventTypeNormal, "Deployed", done)
		status.Digest = j.Digest
	} else if exists, err := c.hasRecord(ctx, j.Name, j.Place, ",status!=superseded"); !exists {
		// Installing it unasked would undo someone's `helm uninstall`, or get in the way of recovering its namespace.
		return cmp.Or(err, errors.New("the release is gone; to install it again, change the HelmChart's values, or delete it and make it again"))
	}
	return c.setStatus(ctx, chart, status, metav1.ConditionFalse, "Deployed", "")
}

// checkPlace refuses to install a second release while the first is still there.
func (c *Controller) checkPlace(ctx context.Context, chart *v1.HelmChart, wanted v1.Place) error {
	old := chart.Status.Release
	if old == nil || *old == wanted {
		return nil
	}
	exists, err := c.hasRecord(ctx, chart.Name, *old, "")
	if exists {
		err = fmt.Errorf("the release is in namespace %s, with driver %s, and cannot move; undo the change, or delete the HelmChart and make it again", old.Namespace, old.Driver)
	}
	return err
}

// hasRecord reports whether Helm has stored a revision of a release. more is appended to the label selector.
func (c *Controller) hasRecord(ctx context.Context, name string, place v1.Place, more string) (bool, error) {
	records, err := c.Kube.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource(string(place.Driver)+"s")).Namespace(place.Namespace).
		List(ctx, metav1.ListOptions{LabelSelector: "owner=helm,name=" + name + more})
	return err == nil && len(records.Items) > 0, kube.IgnoreNotFound(err)
}

func (c *Controller) uninstall(ctx context.Context, chart *v1.HelmChart) error {
	if place := chart.Status.Release; place != nil && slices.Contains(chart.Finalizers, Finalizer) {
		j := baseJob(chart)
		j.Place, j.Uninstall = *place, true
		done, err := runChild(ctx, j, c.Kubeconfig, c.Scratch)
		if err != nil {
			return fmt.Errorf("%w; to delete the HelmChart and keep the release, annotate it with %s=true", err, AnnotationUnmanaged)
		}
		logrus.Infof("HelmChart %s: %s", cache.MetaObjectToName(chart), done)
	}
	return setFinalizer(ctx, c.Kube, chart, false)
}

func (c *Controller) event(chart *v1.HelmChart, kind, reason, message string) {
	c.Kube.Events.Event(&corev1.ObjectReference{APIVersion: chart.APIVersion, Kind: chart.Kind, Namespace: chart.Namespace, Name: chart.Name, UID: chart.UID}, kind, reason, message)
}

func (c *Controller) setStatus(ctx context.Context, chart *v1.HelmChart, status v1.Status, failed metav1.ConditionStatus, reason, message string) error {
	status.Conditions = []v1.Condition{{Type: v1.JobCreated, Status: metav1.ConditionFalse}, {Type: v1.Failed, Status: failed, Reason: reason, Message: message}}
	if status.Release != nil {
		status.Conditions[0].Status = metav1.ConditionTrue
	}
	return c.patchStatus(ctx, chart, status)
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
