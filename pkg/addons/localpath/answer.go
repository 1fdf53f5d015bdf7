package localpath

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	helpers "k8s.io/component-helpers/storage/volume"

	"quorate.dev/quorate/pkg/base/trash"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

// A job is a Task with what the server does about it.
type job struct {
	Task
	// subject is what Events are about.
	subject runtime.Object
	// volume is to be created, changed or deleted once the Task is done.
	volume *corev1.PersistentVolume
}

// Answer serves Route for the host of a Node.
func (c *Controller) Answer(ctx context.Context, node string, report Report) ([]Task, error) {
	waiting, cancel := context.WithTimeout(ctx, pollTime)
	defer cancel()
	// done holds what this call has finished, which the copies may not show yet.
	done, refused := map[Task]bool{}, map[runtime.Object]bool{}
	var recorded bool
	var unrecorded error
	for {
		all, changed := c.copies.Watch()
		if all != nil && !recorded {
			recorded, unrecorded = true, c.records().update(ctx, parseRecords(all.records.In(node)), node, report.Trash)
		}
		var tasks []Task
		for _, j := range c.jobs(all, node, report, refused) {
			if done[j.Task] {
				continue
			}
			due, err := c.confirm(ctx, j)
			if due && j.Delete && unrecorded != nil { // a volume that is gone without a Record cannot be recovered
				done[j.Task], err = true, fmt.Errorf("cannot record that its folder is kept: %w", unrecorded)
			} else if due {
				done[j.Task], err = c.settle(ctx, j, report.Results)
			}
			if err != nil {
				c.warn(j, err.Error())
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
			c.warn(j, err.Error())
		}
	}
	volumes, classes := all.volumes.In(node, anyHost), all.classes.All()
	for _, claim := range all.claims.In(node) {
		if !awaitsVolume(claim, node) || all.volumes.Has(cache.ObjectName{Name: volumeName(claim)}) {
			continue
		}
		i := slices.IndexFunc(classes, func(class *storagev1.StorageClass) bool {
			return class.Name == helpers.GetPersistentVolumeClaimClass(claim)
		})
		if i >= 0 && classes[i].Provisioner == Provisioner {
			nodes := c.Kube.AllNodes()
			volume, folder, err := host.Plan(claim, classes[i], nodes, volumes)
			add(job{Task{Volume: volumeName(claim), Folder: folder}, claim, volume}, err)
		}
	}
	for _, volume := range volumes {
		if task, err := host.taskFor(volume, volumes, report); task.Volume != "" {
			add(job{task, volume, volume}, err)
		}
	}
	for _, r := range parseRecords(all.records.In(node)) {
		if r.Purge && r.Node == node && slices.ContainsFunc(report.Trash, func(e trash.Entry) bool { return e.ID == r.ID }) {
			jobs = append(jobs, job{Task: Task{Volume: r.Volume, Purge: r.ID}, subject: &corev1.ObjectReference{Kind: "Node", Name: node}})
		}
	}
	return jobs
}

// taskFor returns what a volume that exists needs of its host, or why it cannot have that. The Task is empty if it needs nothing.
func (h Host) taskFor(volume *corev1.PersistentVolume, volumes []*corev1.PersistentVolume, report Report) (t Task, err error) {
	switch {
	case volume.Labels[LabelOwn] != "true" || volume.Annotations[AnnotationNode] != h.Node:
	case isDue(volume):
		if t = (Task{Volume: volume.Name, Delete: true}); report.HasTrash {
			t.Claim = volume.Spec.ClaimRef.Namespace + "/" + volume.Spec.ClaimRef.Name
		}
		t.Folder, err = h.Locate(volume, volumes)
	case report.HasTrash && (awaitsFolder(volume) || slices.ContainsFunc(report.Trash, func(e trash.Entry) bool { return e.Volume == volume.Name })):
		t = Task{Volume: volume.Name, Restore: true}
		t.Folder, err = h.Destination(volume, volumes)
	}
	return t, err
}

// confirm reads a volume afresh before its folder is moved: it may just have been set to Retain, given to another claim, or deleted.
func (c *Controller) confirm(ctx context.Context, j job) (due bool, err error) {
	if !j.Delete && !j.Restore {
		return true, nil
	}
	live, err := c.Kube.CoreV1().PersistentVolumes().Get(ctx, j.Volume, metav1.GetOptions{})
	return err == nil && live.ResourceVersion == j.volume.ResourceVersion && live.DeletionTimestamp == nil, kube.IgnoreNotFound(err)
}

// settle finishes a job whose Task the host has done.
func (c *Controller) settle(ctx context.Context, j job, results []Result) (done bool, err error) {
	volumes := c.Kube.CoreV1().PersistentVolumes()
	i := slices.IndexFunc(results, func(r Result) bool { return r.Task == j.Task })
	switch {
	case i < 0:
		return false, nil
	case results[i].Failure != "":
		c.warn(j, results[i].Failure)
		return false, nil
	case j.Purge != "", j.Restore && !awaitsFolder(j.volume):
		return true, nil
	case j.Delete, j.Restore && results[i].Gone:
		return true, c.deleteVolume(ctx, j.volume)
	case j.Restore:
		patch := fmt.Appendf(nil, `{"metadata": {"uid": %q, "annotations": {%q: null}}}`, j.volume.UID, AnnotationAwaitsFolder)
		_, err = volumes.Patch(ctx, j.Volume, types.MergePatchType, patch, metav1.PatchOptions{})
		return true, kube.IgnoreNotFound(err)
	}
	_, err = volumes.Create(ctx, j.volume, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return true, nil
	} else if err == nil {
		c.Kube.Events.Eventf(j.subject, corev1.EventTypeNormal, "ProvisioningSucceeded", "Made volume %s at %s", j.Volume, j.Folder)
	}
	return true, err
}

func (c *Controller) warn(j job, message string) {
	reason := "ProvisioningFailed"
	if j.Restore {
		reason = "VolumeFailedRestore"
	} else if j.Delete || j.Purge != "" {
		reason = "VolumeFailedDelete"
	}
	c.Kube.Events.Eventf(j.subject, corev1.EventTypeWarning, reason, "%.1000s", message)
}
