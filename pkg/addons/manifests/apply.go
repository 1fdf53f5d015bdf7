package manifests

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rancher/wrangler/v3/pkg/objectset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"quorate.dev/quorate/pkg/addons/applier"
)

// digestAnnotation tells whether an object's text in its file has changed since it was applied.
const digestAnnotation = "quorate.dev/manifest-digest"

var errNotCurrent = errors.New("a copy that differs from it has been applied, and is taken to be newer")

// A round is one application of a file.
type round struct {
	*file
	name    string
	objects []*unstructured.Unstructured
	// prune allows it to delete what has left the file.
	prune bool
}

func setID(name string) string { return "quorate-manifest/" + name }

// apply puts this server's copy on record, and applies it if it is the current one.
func (c *Controller) apply(ctx context.Context, s survey, r round) error {
	if len(r.objects) == 0 { // as while an editor is saving it
		return nil
	}
	live, err := c.takeIn(ctx, s, r)
	if err != nil {
		return err
	}
	if r.recorded, r.watched = true, false; s.records[r.name].Current != r.version() {
		return errNotCurrent
	}
	taken := s.takenFrom(r.name)
	objects := slices.DeleteFunc(r.objects, func(o *unstructured.Unstructured) bool { return taken.has(keyOf(o)) })
	if len(s.unknown(c.Server)) > 0 {
		guard(live, objects)
	}
	if err := c.applyObjects(ctx, r, objects); err != nil {
		return err
	}
	done := s.records[r.name]
	done.Applied = true
	if err := s.write(ctx, c.Etcd, r.name, done); err != nil || !r.prune || len(done.Copies[c.Server].Left) == 0 {
		return err
	}
	return c.prune(ctx, r.name, r.version())
}

// takeIn brings a file's record up to date. While some server's copies are not known, it also returns the file's objects in the cluster.
func (c *Controller) takeIn(ctx context.Context, s survey, r round) (live []liveObject, err error) {
	seen := observed{
		server: c.Server, version: r.version(), objects: keysOf(r.objects),
		modified: r.modified, watched: r.watched, now: time.Now().UTC(), revision: s.revision,
	}
	for _, object := range r.objects {
		if stampDigest(object); !slices.Contains(seen.kinds, object.GroupVersionKind()) {
			seen.kinds = append(seen.kinds, object.GroupVersionKind())
		}
	}
	before := s.records[r.name]
	if len(s.unknown(c.Server)) > 0 {
		theirs, err := olderKinds.At(r.name).Get(ctx, c.Etcd)
		if err != nil {
			return nil, err
		}
		if live, err = c.liveObjects(ctx, r.name, slices.Concat(seen.kinds, before.Kinds, theirs.Value)); err != nil {
			return nil, err
		}
		if before.Current == seen.version && before.Applied && before.overwritten(live, r.objects) {
			before = before.superseded()
		}
		seen.waits = !agrees(live, r.objects)
	}
	return live, s.write(ctx, c.Etcd, r.name, before.with(seen))
}

// applyObjects creates and changes objects, and deletes none.
func (c *Controller) applyObjects(ctx context.Context, r round, objects []*unstructured.Unstructured) error {
	set := applier.Takeover(ctx, c.Kube, setID(r.name)).WithDefaultNamespace(metav1.NamespaceDefault).WithNoDelete()
	var all, wanted []runtime.Object
	for _, object := range objects {
		if all = append(all, object); !r.applied || !deletesItself(object) {
			wanted = append(wanted, object)
		}
	}
	// If this fails, as for a kind whose CRD is in the same file, what can be applied still is.
	plan, err := set.DryRun(all...)
	if err == nil && countKeys(plan.Create) == 0 && len(plan.Update) == 0 {
		return nil
	}
	// What differs may be a newer copy that another server has applied since the survey.
	if now, err := copies.At(r.name).Get(ctx, c.Etcd); err != nil {
		return err
	} else if now.Value.Current != r.version() {
		return errNotCurrent
	}
	digests := digestsOf(objects)
	for _, object := range plan.Objects {
		if live, ok := object.(*unstructured.Unstructured); ok && digests[live.GetAnnotations()[digestAnnotation]] {
			for _, pointer := range controlledFields(live.GetManagedFields()) {
				ignore, _ := json.Marshal([]map[string]string{{"op": "remove", "path": pointer}}) // strings always marshal
				set = set.WithDiffPatch(live.GroupVersionKind(), live.GetNamespace(), live.GetName(), ignore)
			}
		}
	}
	return set.ApplyObjects(wanted...)
}

func countKeys(keys objectset.ObjectKeyByGVK) (n int) {
	for _, ofKind := range keys {
		n += len(ofKind)
	}
	return n
}

// stampDigest annotates an object with the digest of its text.
func stampDigest(object *unstructured.Unstructured) {
	text, _ := object.MarshalJSON() // it has just been decoded
	// The API reports metadata that is malformed.
	_ = unstructured.SetNestedField(object.Object, fmt.Sprintf("%.16x", sha256.Sum256(text)), "metadata", "annotations", digestAnnotation)
}

func digestsOf(objects []*unstructured.Unstructured) map[string]bool {
	digests := map[string]bool{}
	for _, object := range objects {
		digests[object.GetAnnotations()[digestAnnotation]] = true
	}
	delete(digests, "")
	return digests
}

// deletesItself holds for a Job that is deleted once it has finished, and would otherwise run for ever.
func deletesItself(object *unstructured.Unstructured) bool {
	_, hasTTL, _ := unstructured.NestedInt64(object.Object, "spec", "ttlSecondsAfterFinished")
	return hasTTL && object.GroupVersionKind().GroupKind() == schema.GroupKind{Group: "batch", Kind: "Job"}
}
