package manifests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/kube"
)

// A liveObject is one in the cluster that some copy of a file has applied.
type liveObject struct {
	*unstructured.Unstructured
	client dynamic.NamespaceableResourceInterface
}

// liveObjects lists a file's objects of some kinds. It passes over a kind that the API does not have, such as a misspelt one.
func (c *Controller) liveObjects(ctx context.Context, name string, kinds []schema.GroupVersionKind) (objects []liveObject, err error) {
	selector, err := apply.GetSelectorFromOwner(setID(name), applier.Owner())
	if err != nil {
		return nil, err
	}
	listed := map[schema.GroupKind]bool{}
	for _, kind := range kinds {
		if listed[kind.GroupKind()] || kind.Version == "" {
			continue
		}
		served, err := c.Kube.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool {
			return r.Kind == kind.Kind && !strings.Contains(r.Name, "/") && slices.Contains(r.Verbs, "list")
		})
		if i < 0 {
			continue
		}
		client := c.Kube.Dynamic.Resource(kind.GroupVersion().WithResource(served.APIResources[i].Name))
		list, err := client.List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			objects = append(objects, liveObject{&list.Items[i], client})
		}
		listed[kind.GroupKind()] = true
	}
	return objects, nil
}

// prune deletes the objects that have left this server's copy, and that no copy of any file holds.
func (c *Controller) prune(ctx context.Context, name string, v version) error {
	s, err := readSurvey(ctx, c.Etcd) // afresh, as applying may have taken long
	r := s.records[name]
	if err != nil || r.Current != v || r.Copies[c.Server].Version != v || len(s.unknown(c.Server)) > 0 {
		return err
	}
	live, err := c.liveObjects(ctx, name, r.Kinds)
	if err != nil {
		return err
	}
	left, held := r.Copies[c.Server].Left, s.held()
	live = slices.DeleteFunc(live, func(o liveObject) bool { return !left.holds(o.Unstructured) || keptByItsAuthor(o.Unstructured) })
	named := c.namedInBrokenFiles(live)
	var waiting keys
	for _, o := range live {
		if held.holds(o.Unstructured) || named[o.GetName()] {
			waiting = append(waiting, left.matching(o.Unstructured)...)
		} else {
			err = errors.Join(err, o.delete(ctx, name))
		}
	}
	if err != nil {
		return err
	}
	return s.write(ctx, c.Etcd, name, r.withCopy(c.Server, fileCopy{v, waiting.with(nil)}))
}

// namedInBrokenFiles returns the objects' names that occur in a file which cannot be parsed. They may have been moved there.
func (c *Controller) namedInBrokenFiles(objects []liveObject) map[string]bool {
	named := map[string]bool{}
	for name, f := range c.files {
		if f.refusal == nil || len(objects) == 0 {
			continue
		}
		text, _ := limited.ReadFile(filepath.Join(c.Dir, name), limited.MaxManifest) // applying it reports the error
		for _, o := range objects {
			named[o.GetName()] = named[o.GetName()] || bytes.Contains(text, []byte(o.GetName()))
		}
	}
	return named
}

// keptByItsAuthor holds for an object whose file had wrangler's label against pruning.
func keptByItsAuthor(live *unstructured.Unstructured) bool {
	return live.GetLabels()[apply.LabelPrune] == "false" && live.GetAnnotations()[guardAnnotation] == ""
}

// delete fails if the object has changed since it was listed, as when another file has taken it over.
func (o liveObject) delete(ctx context.Context, file string) error {
	err := o.client.Namespace(o.GetNamespace()).Delete(ctx, o.GetName(), metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: new(o.GetUID()), ResourceVersion: new(o.GetResourceVersion())},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	what := o.GetKind() + " " + cache.MetaObjectToName(o).String()
	if kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("cannot delete %s: %w", what, err)
	}
	logrus.Infof("Deleted %s, which has left manifest %s", what, file)
	return nil
}
