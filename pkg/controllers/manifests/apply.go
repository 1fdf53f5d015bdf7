package manifests

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/rancher/wrangler/v3/pkg/objectset"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster"
)

// digestAnnotation tells whether an object's text in its file has changed since it was applied.
const digestAnnotation = "quorate.dev/manifest-digest"

// A round is one application of a file.
type round struct {
	name    string
	objects []runtime.Object
	// prune allows it to delete what has left the file.
	prune bool
	// repeat is set if this process has applied the same contents before.
	repeat bool
}

func (c *Controller) apply(ctx context.Context, r round) error {
	if len(r.objects) == 0 { // as while an editor is saving it
		return nil
	}
	// Objects are pruned kind by kind, so the kinds that the file had stay on record until they are.
	record := cluster.Record[[]schema.GroupVersionKind](cluster.Prefix + "manifests/" + r.name)
	stored, err := record.Get(ctx, c.Cluster.Etcd)
	if err != nil {
		return err
	}
	present, former := kindsOf(r.objects, stored.Value)
	if former, err = c.served(former); err != nil {
		return err
	}
	if all := slices.Concat(present, former); !slices.Equal(all, stored.Value) {
		if err := record.Put(ctx, c.Cluster.Etcd, all); err != nil {
			return err
		}
	}
	// Without an owner, wrangler looks for what to prune only where the file still has objects of that kind.
	applier := c.Apply.WithContext(ctx).WithOwnerKey(api.Name, api.Resource.GroupVersion().WithKind(api.Kind)).WithSetID("quorate-manifest/" + r.name).
		WithDynamicLookup().WithDefaultNamespace(metav1.NamespaceDefault).WithGVK(former...)
	if err := r.run(applier); err != nil || len(former) == 0 || !r.prune {
		return err
	}
	return record.Put(ctx, c.Cluster.Etcd, present)
}

func (r round) run(applier apply.Apply) error {
	digests := map[string]bool{}
	for _, object := range r.objects {
		digests[stampDigest(object.(*unstructured.Unstructured))] = true
	}
	// If this fails, as for a kind whose CRD is in the same file, what can be applied still is.
	plan, err := applier.DryRun(r.objects...)
	deletes := r.prune && countKeys(plan.Delete) > 0
	if err == nil && !deletes && countKeys(plan.Create) == 0 && len(plan.Update) == 0 {
		return nil
	}
	for _, object := range plan.Objects {
		if live, ok := object.(*unstructured.Unstructured); ok && digests[live.GetAnnotations()[digestAnnotation]] {
			for _, pointer := range controlledFields(live.GetManagedFields()) {
				ignore, _ := json.Marshal([]map[string]string{{"op": "remove", "path": pointer}}) // strings always marshal
				applier = applier.WithDiffPatch(live.GroupVersionKind(), live.GetNamespace(), live.GetName(), ignore)
			}
		}
	}
	if deletes {
		return applier.ApplyObjects(r.objects...)
	}
	objects := r.objects
	if r.repeat {
		objects = slices.DeleteFunc(slices.Clone(objects), deletesItself)
	}
	return applier.WithNoDelete().ApplyObjects(objects...)
}

func countKeys(keys objectset.ObjectKeyByGVK) (n int) {
	for _, ofKind := range keys {
		n += len(ofKind)
	}
	return n
}

// stampDigest annotates an object with the digest of its text, and returns that.
func stampDigest(object *unstructured.Unstructured) string {
	text, _ := object.MarshalJSON() // it has just been decoded
	digest := fmt.Sprintf("%.16x", sha256.Sum256(text))
	if err := unstructured.SetNestedField(object.Object, digest, "metadata", "annotations", digestAnnotation); err != nil {
		return "unset" // its metadata is malformed, which the API reports
	}
	return digest
}

// deletesItself holds for a Job that is deleted once it has finished, and would otherwise run for ever.
func deletesItself(object runtime.Object) bool {
	u := object.(*unstructured.Unstructured)
	_, hasTTL, _ := unstructured.NestedInt64(u.Object, "spec", "ttlSecondsAfterFinished")
	return hasTTL && u.GroupVersionKind().GroupKind() == schema.GroupKind{Group: "batch", Kind: "Job"}
}

// kindsOf returns the kinds of the objects, and those of recorded that are no longer among them.
func kindsOf(objects []runtime.Object, recorded []schema.GroupVersionKind) (present, former []schema.GroupVersionKind) {
	for _, object := range objects {
		if kind := object.GetObjectKind().GroupVersionKind(); !slices.Contains(present, kind) {
			present = append(present, kind)
		}
	}
	return present, slices.DeleteFunc(slices.Clone(recorded), func(old schema.GroupVersionKind) bool {
		return slices.ContainsFunc(present, func(kind schema.GroupVersionKind) bool { return kind.GroupKind() == old.GroupKind() })
	})
}

// served leaves out the kinds that the API does not have, such as a misspelt one. They have no objects to prune.
func (c *Controller) served(kinds []schema.GroupVersionKind) (known []schema.GroupVersionKind, err error) {
	if c.Discovery == nil {
		return kinds, nil
	}
	for _, kind := range kinds {
		has, err := serves(c.Discovery, kind)
		if err != nil {
			return nil, err
		} else if has {
			known = append(known, kind)
		}
	}
	return known, nil
}

func serves(api discovery.DiscoveryInterface, kind schema.GroupVersionKind) (bool, error) {
	list, err := api.ServerResourcesForGroupVersion(kind.GroupVersion().String())
	if apierrors.IsNotFound(err) || kind.Version == "" {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind }), nil
}
