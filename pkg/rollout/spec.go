package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster"
)

// rereadInterval bounds how late a change is noticed while the watch is stuck.
const rereadInterval = 10 * time.Second

type lastRead struct {
	api.EtcdCluster
	at time.Time
}

// ensure returns the EtcdCluster, after saving its spec. It creates one that is missing.
// The watch only says when to read again: a spec that is behind would undo the newer one.
func (c *Controller) ensure(ctx context.Context) (api.EtcdCluster, error) {
	if version := c.watched.Get(); version != "" && version == c.read.ResourceVersion && time.Since(c.read.at) < rereadInterval {
		return c.read.EtcdCluster, nil
	}
	c.read = lastRead{}
	fields, err := c.Kube.Dynamic.Resource(api.Resource).Get(ctx, api.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		fields, err = c.create(ctx)
	}
	if err != nil {
		return api.EtcdCluster{}, err
	}
	object, err := decode(fields)
	if err != nil {
		return object, err
	}
	if err := c.save(ctx, cluster.SavedSpec{UID: object.UID, Spec: object.Spec}); err != nil {
		return object, err
	}
	c.read = lastRead{object, time.Now()}
	return object, nil
}

func decode(fields *unstructured.Unstructured) (object api.EtcdCluster, err error) {
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(fields.Object, &object)
	return object, err
}

func (c *Controller) save(ctx context.Context, current cluster.SavedSpec) error {
	if equality.Semantic.DeepEqual(current, c.saved) {
		return nil
	}
	stored, err := cluster.SpecRecord.Get(ctx, c.Cluster.Etcd)
	if err == nil && !equality.Semantic.DeepEqual(current, stored.Value) {
		err = cluster.SpecRecord.Swap(ctx, c.Cluster.Etcd, stored.Revision, current)
	}
	if err == nil {
		c.saved = current
	}
	return err
}

// note takes what the watch has seen. A deleted object's final spec may be newer than the saved one.
func (c *Controller) note(last *unstructured.Unstructured, exists bool) {
	if exists {
		c.watched.Set(last.GetResourceVersion())
		return
	}
	if c.watched.Set(""); last == nil {
		return
	}
	if object, err := decode(last); err == nil {
		c.deleted.Set(cluster.SavedSpec{UID: object.UID, Spec: object.Spec})
	}
}

// create fails with NotFound until the CRD has been deployed.
func (c *Controller) create(ctx context.Context) (*unstructured.Unstructured, error) {
	saved, err := cluster.SpecRecord.Get(ctx, c.Cluster.Etcd)
	if err != nil {
		return nil, err
	}
	ledger, err := cluster.LedgerRecord.Get(ctx, c.Cluster.Etcd)
	if err != nil {
		return nil, err
	}
	spec, complete := specToRestore(saved.Value, c.deleted.Get(), ledger.Value.Declaration)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&api.EtcdCluster{
		TypeMeta:   metav1.TypeMeta{APIVersion: api.Resource.GroupVersion().String(), Kind: api.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: api.Name},
		Spec:       spec,
	})
	if err != nil {
		return nil, err
	}
	client := c.Kube.Dynamic.Resource(api.Resource)
	created, err := client.Create(ctx, &unstructured.Unstructured{Object: fields}, metav1.CreateOptions{})
	if err == nil && (saved.Revision != 0 || !complete) { // else the cluster is new
		c.reportRestored(created, spec, complete)
	}
	return created, err
}

func (c *Controller) reportRestored(object *unstructured.Unstructured, spec api.Spec, complete bool) {
	text, _ := json.Marshal(spec) // it holds nothing that could fail
	reason, message := "SpecRestored", fmt.Sprintf("EtcdCluster/default was deleted, and is back with its spec %s; "+
		"to clear a field, edit the object", text)
	if !complete {
		reason, message = "SpecIncomplete", fmt.Sprintf("EtcdCluster/default was deleted, and its last spec is not known. "+
			"It is back with the size that was in force, as %s; check it with `kubectl edit etcdcluster default`", text)
	}
	logrus.Warn(message)
	c.Kube.Events.Event(object, corev1.EventTypeWarning, reason, message)
}
