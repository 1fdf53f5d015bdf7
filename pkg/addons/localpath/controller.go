package localpath

import (
	"context"
	_ "embed" // for the objects
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	helpers "k8s.io/component-helpers/storage/volume"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// pollTime is how long a host's call waits for a task.
	pollTime      = 12 * time.Second
	sweepInterval = 10 * time.Second
)

// Objects holds the default StorageClass.
//
//go:embed objects.yaml
var Objects string

// Controller answers the hosts. One runs on every server, as an agent may call any.
type Controller struct {
	Kube *kube.Clients
	// Configured is this server's --default-local-storage-path, which holds for a host that has none.
	Configured string

	// copies is nil unless Run runs. It is set again at each change.
	copies watched.Value[*copies]
}

// copies groups claims, volumes and records by host. Each change wakes every host, which must not look through them all.
type copies struct {
	claims  kube.Cache[*corev1.PersistentVolumeClaim]
	volumes kube.Cache[*corev1.PersistentVolume]
	classes kube.Cache[*storagev1.StorageClass]
	config  kube.Cache[*corev1.ConfigMap]
	records kube.Cache[*corev1.ConfigMap]
}

// Run lets hosts have tasks until ctx ends. While leads is true, it also sees to the claims and volumes that no host will.
func (c *Controller) Run(ctx context.Context, leads func() bool) {
	wake, core := watched.NewTrigger(), c.Kube.Watcher.CoreV1().RESTClient()
	all := &copies{
		claims: kube.Informer[*corev1.PersistentVolumeClaim]{
			Client: core, Resource: "persistentvolumeclaims", Groups: hostsOfClaim,
		}.Start(ctx, &corev1.PersistentVolumeClaim{}, wake.Fire),
		volumes: kube.Informer[*corev1.PersistentVolume]{Client: core, Resource: "persistentvolumes", Groups: hostsOfVolume}.Start(ctx, &corev1.PersistentVolume{}, wake.Fire),
		classes: kube.Informer[*storagev1.StorageClass]{Client: c.Kube.Watcher.StorageV1().RESTClient(), Resource: "storageclasses"}.Start(ctx, &storagev1.StorageClass{}, wake.Fire),
		config: kube.Informer[*corev1.ConfigMap]{
			Client: core, Resource: "configmaps", Only: cache.NewObjectName(metav1.NamespaceSystem, configMap),
		}.Start(ctx, &corev1.ConfigMap{}, wake.Fire),
		records: kube.Informer[*corev1.ConfigMap]{
			Client: core, Resource: "configmaps", Only: cache.ObjectName{Namespace: metav1.NamespaceSystem}, Labels: LabelRecord, Groups: hostsOfRecord,
		}.Start(ctx, &corev1.ConfigMap{}, wake.Fire),
	}
	if !kube.AwaitSync(ctx, all.claims.Synced, all.volumes.Synced, all.classes.Synced, all.config.Synced, all.records.Synced, c.Kube.Nodes.Informer().HasSynced) {
		return
	}
	defer c.copies.Set(nil)
	run.Loop{Name: "see to the volumes of a Node that is gone", Every: sweepInterval, Wake: wake.Fired}.Run(ctx, func(ctx context.Context) error {
		defer watched.Pause(ctx, 50*time.Millisecond, nil) // so that a burst of changes takes one step
		if c.copies.Set(all); !leads() {
			return nil
		}
		return c.sweep(ctx, all)
	})
}

func (c *Controller) sweep(ctx context.Context, all *copies) (err error) {
	for _, volume := range all.volumes.All() {
		if (isDue(volume) || awaitsFolder(volume)) && c.isGone(ctx, volume.Annotations[AnnotationNode]) {
			err = errors.Join(err, c.deleteVolume(ctx, volume))
		}
	}
	for _, record := range parseRecords(all.records.All()) {
		if c.isGone(ctx, record.Node) {
			err = errors.Join(err, c.records().remove(ctx, record))
		}
	}
	for _, claim := range all.claims.All() {
		node := claim.Annotations[helpers.AnnSelectedNode]
		if node == "" || !awaitsVolume(claim, node) {
			continue
		}
		if host, invalid := HostOf(node, all.paths(), "/any"); invalid == nil && len(host.Roots) == 0 || c.isGone(ctx, node) {
			// The scheduler then picks another Node.
			next := claim.DeepCopy()
			delete(next.Annotations, helpers.AnnSelectedNode)
			if _, failure := c.Kube.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, next, metav1.UpdateOptions{}); !apierrors.IsConflict(failure) {
				err = errors.Join(err, kube.IgnoreNotFound(failure))
			}
		}
	}
	return err
}

func (c *Controller) isGone(ctx context.Context, node string) bool {
	if _, absent := c.Kube.Nodes.Cache().Get(node); absent == nil || node == "" {
		return false
	}
	_, absent := c.Kube.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
	return apierrors.IsNotFound(absent)
}

// paths returns the ConfigMap's config.json, if there is one.
func (all *copies) paths() string {
	for _, only := range all.config.All() {
		return only.Data[configKey]
	}
	return ""
}

func (c *Controller) deleteVolume(ctx context.Context, volume *corev1.PersistentVolume) error {
	err := c.Kube.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, *metav1.NewRVDeletionPrecondition(volume.ResourceVersion))
	if apierrors.IsConflict(err) {
		return nil
	}
	return kube.IgnoreNotFound(err)
}

// Roots returns the paths that the cluster's ConfigMap names for a Node's volumes.
func Roots(ctx context.Context, clients *kube.Clients, node string) ([]string, error) {
	config, err := clients.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, configMap, metav1.GetOptions{})
	if err != nil {
		return nil, kube.IgnoreNotFound(err)
	}
	host, err := HostOf(node, config.Data[configKey])
	return host.Former, err
}
