package status

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// rereadInterval is how soon a status that someone edited or deleted is written again.
	rereadInterval = 5 * time.Second
	// sizeSlack is more than the Leases of an idle cluster add between two compactions.
	sizeSlack = 4 << 20
)

// statusWriter writes EtcdCluster/default's status when that has changed.
type statusWriter struct {
	kube   *kube.Clients
	cached *api.EtcdCluster
	readAt time.Time
	led    bool
}

// read returns the EtcdCluster, or nil while there is none. Only the leader keeps reading it.
func (w *statusWriter) read(ctx context.Context, leads bool, now time.Time) (*api.EtcdCluster, error) {
	elected := leads && !w.led
	if w.led = leads; w.cached != nil && !elected && (!leads || now.Sub(w.readAt) < rereadInterval) {
		return w.cached, nil
	}
	object, err := w.kube.Dynamic.Resource(api.Resource).Get(ctx, api.Name, metav1.GetOptions{})
	w.readAt = now
	err = w.take(object, err) // not found until the cluster controller has created it
	return w.cached, err
}

func (w *statusWriter) take(object *unstructured.Unstructured, err error) error {
	if w.cached = nil; apierrors.IsConflict(err) {
		return nil
	} else if err != nil {
		return kube.IgnoreNotFound(err)
	}
	w.cached = &api.EtcdCluster{}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, w.cached)
}

func (w *statusWriter) write(ctx context.Context, status api.Status) error {
	next := *w.cached
	if next.Status = merge(w.cached.Status, status); equality.Semantic.DeepEqual(next.Status, w.cached.Status) {
		return nil
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&next)
	if err != nil {
		return err
	}
	return w.take(w.kube.Dynamic.Resource(api.Resource).UpdateStatus(ctx, &unstructured.Unstructured{Object: fields}, metav1.UpdateOptions{}))
}

// merge returns next, keeping from old what has not really changed, and what is
// last known of members that do not answer.
func merge(old, next api.Status) api.Status {
	conditions := slices.Clone(old.Conditions)
	for _, c := range next.Conditions {
		meta.SetStatusCondition(&conditions, c)
	}
	next.Conditions, next.Members = conditions, slices.Clone(next.Members)
	for i := range next.Members {
		m := &next.Members[i]
		j := slices.IndexFunc(old.Members, func(o api.Member) bool { return o.ID == m.ID })
		if j < 0 || old.Members[j].DBSize == 0 {
			continue
		}
		was := old.Members[j]
		if m.Version == "" {
			m.Version = was.Version
		}
		if m.DBSize == 0 || max(m.DBSize-was.DBSize, was.DBSize-m.DBSize) < max(sizeSlack, was.DBSize/10) {
			m.DBSize = was.DBSize
		}
	}
	return next
}

// progressOf reads back what an earlier leader has published, if any has.
func progressOf(s api.Status) *health.Progress {
	c := meta.FindStatusCondition(s.Conditions, api.ConditionProgressing)
	if c == nil {
		return nil
	}
	p := &health.Progress{Generation: s.ObservedGeneration, Size: s.DesiredVoters, Version: s.Version, Servers: s.Servers}
	if c.Status == metav1.ConditionTrue {
		p.Reason, p.Message = health.Reason(c.Reason), c.Message
	}
	return p
}
