package coredns

import (
	"context"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// spreadInterval is the time between two looks at the copies in memory.
	spreadInterval = time.Second
	// The pause between evictions doubles while they do not help, as when the other hosts are full.
	firstEvictionPause, lastEvictionPause = 15 * time.Second, time.Hour
)

var deploymentName = cache.NewObjectName(metav1.NamespaceSystem, "coredns")

// KeepSpread is for the leader. Until ctx ends, it keeps the set's CoreDNS on two hosts if there are two that can run it.
func KeepSpread(ctx context.Context, set applier.Set) {
	clients := set.Kube
	deployments := kube.Informer[*appsv1.Deployment]{Client: clients.Watcher.AppsV1().RESTClient(), Resource: "deployments", Only: deploymentName}.
		Start(ctx, &appsv1.Deployment{}, func() {})
	pods := kube.Informer[*corev1.Pod]{
		Client: clients.Watcher.CoreV1().RESTClient(), Resource: "pods", Only: cache.ObjectName{Namespace: deploymentName.Namespace}, Labels: "k8s-app=kube-dns",
	}.Start(ctx, &corev1.Pod{}, func() {})
	if !kube.AwaitSync(ctx, deployments.Synced, pods.Synced, clients.Nodes.Informer().HasSynced) {
		return
	}
	var evictions pacer
	run.Loop{Name: "keep CoreDNS on two hosts", Every: spreadInterval}.Run(ctx, func(ctx context.Context) error {
		found := deployments.All()
		if len(found) == 0 || !owns(set, found[0]) {
			return nil
		}
		nodes := clients.AllNodes()
		next := decide(found[0], pods.All(), nodes)
		if next.spread {
			evictions = pacer{}
		}
		switch {
		case next.scaleTo != 0:
			return scale(ctx, clients, found[0], next.scaleTo)
		case next.evict != nil && evictions.allows(time.Now()):
			return evict(ctx, clients, next.evict)
		}
		return nil
	})
}

func owns(set applier.Set, d *appsv1.Deployment) bool {
	var marks unstructured.Unstructured
	marks.SetAnnotations(d.Annotations)
	marks.SetManagedFields(d.ManagedFields)
	return set.Owns(&marks)
}

// scale fails if the Deployment has changed since it was read, so it never undoes an operator's count.
func scale(ctx context.Context, clients *kube.Clients, d *appsv1.Deployment, replicas int32) error {
	patch := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q}, "spec": {"replicas": %d}}`, d.ResourceVersion, replicas)
	_, err := clients.AppsV1().Deployments(d.Namespace).Patch(ctx, d.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	if err == nil {
		logrus.Infof("Scaled CoreDNS to %d, by the number of hosts that can run it", replicas)
	}
	return kube.IgnoreNotFound(err)
}

func evict(ctx context.Context, clients *kube.Clients, pod *corev1.Pod) error {
	err := clients.PolicyV1().Evictions(pod.Namespace).Evict(ctx, &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	})
	if err == nil {
		message := fmt.Sprintf("Evicted Pod %s/%s, because all of CoreDNS ran on Node %s and another can run it", pod.Namespace, pod.Name, pod.Spec.NodeName)
		logrus.Info(message)
		clients.NodeEvent(pod.Spec.NodeName, "SpreadCoreDNS", message)
	}
	return kube.IgnoreNotFound(err)
}

// A pacer allows a first eviction at once, and later ones ever more rarely.
type pacer struct {
	next  time.Time
	pause time.Duration
}

func (p *pacer) allows(now time.Time) bool {
	if now.Before(p.next) {
		return false
	}
	p.pause = min(max(2*p.pause, firstEvictionPause), lastEvictionPause)
	p.next = now.Add(p.pause)
	return true
}
