package diskguard

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/trash"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// Taint keeps new Pods off a Node while one of its volumes is held.
	Taint = "quorate.dev/disk-pressure"

	retryInterval = 2 * time.Second
	// checkInterval is how soon the taint is put back if somebody removes it.
	checkInterval = 10 * time.Second
)

// orders are the taint that the Node is to have, and the Pods whose containers have been killed.
type orders struct {
	taint bool
	pods  []corev1.ObjectReference
}

func (o orders) with(taint bool, pods []corev1.ObjectReference) (next orders) {
	if !taint {
		return orders{}
	}
	next = orders{taint: true, pods: slices.Clone(o.pods)}
	for _, pod := range pods {
		if !slices.Contains(next.pods, pod) {
			next.pods = append(next.pods, pod)
		}
	}
	return next
}

func (g *guard) order(next orders) {
	if now := g.orders.Get(); now.taint != next.taint || !slices.Equal(now.pods, next.pods) {
		g.orders.Set(next)
	}
}

// followOrders tells the Kubernetes API whenever it answers.
func (g *guard) followOrders(ctx context.Context) {
	var trouble logging.Once
	for {
		o, changed := g.orders.Watch()
		pause := time.Hour
		if err := g.tell(ctx, o); err != nil {
			if pause = retryInterval; o.taint && ctx.Err() == nil && !apierrors.IsConflict(err) {
				trouble.Warnf("Cannot evict the Pods that fill etcd's disk, so their containers are killed each time they start: %v", err)
			}
		} else if o.taint {
			pause = checkInterval
		}
		if !watched.Pause(ctx, pause, changed) {
			return
		}
	}
}

func (g *guard) tell(ctx context.Context, o orders) error {
	taint, _, err := kube.SetTaint(ctx, g.Kube, g.Node, corev1.Taint{Key: Taint, Effect: corev1.TaintEffectNoSchedule}, o.taint)
	if apierrors.IsNotFound(err) && !o.taint {
		return nil
	} else if err != nil {
		return err
	}
	for _, pod := range o.pods {
		err = errors.Join(err, g.evict(ctx, pod, taint.TimeAdded.Time))
	}
	return err
}

// evict leaves a Pod that has come in spite of the taint. Another would take its place at once, whereas the kubelet
// waits longer each time before it starts a killed container again.
func (g *guard) evict(ctx context.Context, ref corev1.ObjectReference, tainted time.Time) error {
	pods := g.Kube.CoreV1().Pods(ref.Namespace)
	pod, err := pods.Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil || pod.UID != ref.UID || pod.DeletionTimestamp != nil || pod.CreationTimestamp.After(tainted) {
		return kube.IgnoreNotFound(err)
	}
	g.Kube.Events.Eventf(&ref, corev1.EventTypeWarning, "Evicted", "Its volume is filling the disk that etcd uses on Node %s; see `quorate status`", g.Node)
	return kube.IgnoreNotFound(pods.Delete(ctx, ref.Name, *metav1.NewPreconditionDeleteOptions(string(ref.UID))))
}

// learnRoots finds the paths that the cluster names for this Node's volumes. A host remembers those that it is given later by itself.
func (g *guard) learnRoots(ctx context.Context) {
	bin := trash.Of(g.Dir)
	for pause := time.Duration(0); watched.Pause(ctx, pause, nil); pause = checkInterval {
		roots, err := localpath.Roots(ctx, g.Kube, g.Node)
		for _, root := range append(roots, g.StoragePath) {
			err = errors.Join(err, bin.Remember(root))
		}
		if err == nil {
			return
		}
	}
}
