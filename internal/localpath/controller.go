package localpath

import (
	"context"
	_ "embed" // for the objects
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	helpers "k8s.io/component-helpers/storage/volume"

	"quorate.dev/quorate/internal/cached"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/watched"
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

type copies struct {
	claims  cached.List[*corev1.PersistentVolumeClaim]
	volumes cached.List[*corev1.PersistentVolume]
	classes cached.List[*storagev1.StorageClass]
	config  cached.List[*corev1.ConfigMap]
}

// Run lets hosts have tasks until ctx ends. While leads is true, it also sees to the claims and volumes that no host will.
func (c *Controller) Run(ctx context.Context, leads func() bool) {
	bell, core := watched.NewBell(), c.Kube.Watcher.CoreV1().RESTClient()
	all := &copies{
		claims:  cached.Source[*corev1.PersistentVolumeClaim]{Client: core, Resource: "persistentvolumeclaims"}.Start(ctx, &corev1.PersistentVolumeClaim{}, bell.Ring),
		volumes: cached.Source[*corev1.PersistentVolume]{Client: core, Resource: "persistentvolumes"}.Start(ctx, &corev1.PersistentVolume{}, bell.Ring),
		classes: cached.Source[*storagev1.StorageClass]{Client: c.Kube.Watcher.StorageV1().RESTClient(), Resource: "storageclasses"}.Start(ctx, &storagev1.StorageClass{}, bell.Ring),
		config: cached.Source[*corev1.ConfigMap]{
			Client: core, Resource: "configmaps", Only: cache.NewObjectName(metav1.NamespaceSystem, configMap),
		}.Start(ctx, &corev1.ConfigMap{}, bell.Ring),
	}
	if !cached.Await(ctx, all.claims.Synced, all.volumes.Synced, all.classes.Synced, all.config.Synced, c.Kube.Nodes.Informer().HasSynced) {
		return
	}
	defer c.copies.Set(nil)
	var trouble logging.Once
	for {
		if c.copies.Set(all); leads() {
			if err := c.sweep(ctx, all); err != nil && ctx.Err() == nil {
				trouble.Warnf("Cannot see to the volumes of a Node that is gone: %v", err)
			}
		}
		if !watched.Pause(ctx, 50*time.Millisecond, nil) || !watched.Pause(ctx, sweepInterval, bell) {
			return
		}
	}
}

func (c *Controller) sweep(ctx context.Context, all *copies) (err error) {
	for _, volume := range all.volumes.All() {
		if isDue(volume) && c.isGone(ctx, volume.Annotations[AnnotationNode]) {
			err = errors.Join(err, c.deleteVolume(ctx, volume))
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

// A job is a Task with what the server does about it.
type job struct {
	Task
	// subject is the claim or the volume that Events are about.
	subject runtime.Object
	// volume is to be created or deleted once the Task is done.
	volume *corev1.PersistentVolume
}

// Answer serves Route for the host of a Node.
func (c *Controller) Answer(ctx context.Context, node string, report Report) ([]Task, error) {
	waiting, cancel := context.WithTimeout(ctx, pollTime)
	defer cancel()
	// done holds what this call has finished, which the copies may not show yet.
	done, refused := map[Task]bool{}, map[runtime.Object]bool{}
	for {
		all, changed := c.copies.Watch()
		var tasks []Task
		for _, j := range c.jobs(all, node, report, refused) {
			if done[j.Task] {
				continue
			}
			due, err := c.confirm(ctx, &j)
			if due && err == nil {
				done[j.Task], err = c.settle(ctx, j, report.Results)
			}
			if err != nil {
				c.warn(j.subject, err.Error())
			} else if due && !done[j.Task] {
				tasks = append(tasks, j.Task)
			}
		}
		if len(tasks) > 0 || !watched.Pause(waiting, pollTime, changed) {
			return tasks, ctx.Err()
		}
	}
}

// jobs returns a host's. It explains each refusal once, and notes that in refused.
func (c *Controller) jobs(all *copies, node string, report Report, refused map[runtime.Object]bool) (jobs []job) {
	if all == nil {
		return nil
	}
	host, badConfig := HostOf(node, all.paths(), report.Configured, c.Configured, report.Default)
	add := func(j job, err error) {
		if err = errors.Join(badConfig, err); err == nil {
			jobs = append(jobs, j)
		} else if !refused[j.subject] {
			refused[j.subject] = true
			c.warn(j.subject, err.Error())
		}
	}
	volumes, classes := all.volumes.All(), all.classes.All()
	for _, claim := range all.claims.All() {
		if !awaitsVolume(claim, node) || slices.ContainsFunc(volumes, func(v *corev1.PersistentVolume) bool { return v.Name == volumeName(claim) }) {
			continue
		}
		i := slices.IndexFunc(classes, func(class *storagev1.StorageClass) bool {
			return class.Name == helpers.GetPersistentVolumeClaimClass(claim)
		})
		if i >= 0 && classes[i].Provisioner == Provisioner {
			nodes, _ := c.Kube.Nodes.Cache().List(labels.Everything()) // reading a cache does not fail
			volume, folder, err := host.Plan(claim, classes[i], nodes, volumes)
			add(job{Task{Volume: volumeName(claim), Folder: folder}, claim, volume}, err)
		}
	}
	for _, volume := range volumes {
		if isDue(volume) && volume.Annotations[AnnotationNode] == node {
			folder, err := host.Locate(volume, volumes)
			add(job{Task{Volume: volume.Name, Folder: folder, Delete: true}, volume, volume}, err)
		}
	}
	return jobs
}

// confirm reads a volume afresh before its data is deleted: it may just have been set to Retain, or given to another claim.
func (c *Controller) confirm(ctx context.Context, j *job) (due bool, err error) {
	if !j.Delete {
		return true, nil
	}
	live, err := c.Kube.CoreV1().PersistentVolumes().Get(ctx, j.Volume, metav1.GetOptions{})
	return err == nil && live.ResourceVersion == j.volume.ResourceVersion && live.DeletionTimestamp == nil, kube.IgnoreNotFound(err)
}

// settle finishes a job whose Task the host has done.
func (c *Controller) settle(ctx context.Context, j job, results []Result) (done bool, err error) {
	i := slices.IndexFunc(results, func(r Result) bool { return r.Task == j.Task })
	switch {
	case i < 0:
		return false, nil
	case results[i].Failure != "":
		c.warn(j.subject, results[i].Failure)
		return false, nil
	case j.Delete:
		return true, c.deleteVolume(ctx, j.volume)
	}
	_, err = c.Kube.CoreV1().PersistentVolumes().Create(ctx, j.volume, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return true, nil
	} else if err == nil {
		c.Kube.Events.Eventf(j.subject, corev1.EventTypeNormal, "ProvisioningSucceeded", "Made volume %s at %s", j.Volume, j.Folder)
	}
	return true, err
}

func (c *Controller) deleteVolume(ctx context.Context, volume *corev1.PersistentVolume) error {
	err := c.Kube.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, *metav1.NewRVDeletionPrecondition(volume.ResourceVersion))
	if apierrors.IsConflict(err) {
		return nil
	}
	return kube.IgnoreNotFound(err)
}

func (c *Controller) warn(subject runtime.Object, message string) {
	reason := "ProvisioningFailed"
	if _, isVolume := subject.(*corev1.PersistentVolume); isVolume {
		reason = "VolumeFailedDelete"
	}
	c.Kube.Events.Eventf(subject, corev1.EventTypeWarning, reason, "%.1000s", message)
}
