// Package manifests keeps the files in server/manifests applied.
//
// An object that is taken out of a file is deleted. Deleting the file deletes
// nothing, as in K3s: a folder that is empty by accident must not empty a cluster.
// A file that is broken or over a limit is refused whole, and the others are applied.
package manifests

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/sirupsen/logrus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/watched"
)

const (
	scanInterval = 2 * time.Second
	// reapplyInterval is how soon an object that someone changed is put right.
	reapplyInterval = 30 * time.Second
	retryInterval   = 5 * time.Second
)

// Controller is the manifests controller.
type Controller struct {
	Dir     string
	Apply   apply.Apply
	Cluster *cluster.Cluster

	files map[string]*file
}

// Run applies the files until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.files = map[string]*file{}
	var trouble logging.Once
	for {
		names, err := list(c.Dir)
		if err != nil {
			trouble.Warnf("Cannot read all of %s: %v", c.Dir, err)
		}
		for _, name := range names {
			c.reconcile(ctx, name)
		}
		if !watched.Pause(ctx, scanInterval, nil) {
			return
		}
	}
}

// list returns the manifests under dir, without hidden files and those that have a .skip beside them.
func list(dir string) (names []string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	walkErr := fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, entryErr error) error {
		switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
		case entryErr != nil:
			err = errors.Join(err, entryErr)
		case hidden && e.IsDir():
			return fs.SkipDir
		case !hidden && !e.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))) && !datadir.Exists(filepath.Join(dir, name+".skip")):
			names = append(names, name)
		}
		return nil
	})
	return names, errors.Join(err, walkErr)
}

func (c *Controller) reconcile(ctx context.Context, name string) {
	if c.files[name] == nil {
		c.files[name] = &file{}
	}
	f, path := c.files[name], filepath.Join(c.Dir, name)
	seen := stampOf(path)
	if seen == f.stamp && time.Now().Before(f.due) {
		return
	}
	f.stamp = seen
	objects, err := f.load(path)
	if err == nil {
		err = c.apply(ctx, name, objects)
	}
	f.due = time.Now().Add(reapplyInterval)
	switch {
	case ctx.Err() != nil:
	case err == nil:
		if !f.applied {
			logrus.Infof("Applied %s", path)
		}
	case errors.Is(err, f.refusal):
		f.trouble.Warnf("Cannot apply %s: %v", path, err)
	default:
		f.due = time.Now().Add(retryInterval)
		f.trouble.Warnf("Cannot apply %s, retrying: %.2000s", path, err.Error())
	}
	f.applied = err == nil
}

func (c *Controller) apply(ctx context.Context, name string, objects []runtime.Object) error {
	if len(objects) == 0 { // as while an editor is saving it
		return nil
	}
	// Objects are pruned kind by kind, so the kinds that the file had stay on record until they are.
	record := cluster.Record[[]schema.GroupVersionKind](cluster.Prefix + "manifests/" + name)
	stored, err := record.Get(ctx, c.Cluster.Etcd)
	if err != nil {
		return err
	}
	var present []schema.GroupVersionKind
	for _, object := range objects {
		if kind := object.GetObjectKind().GroupVersionKind(); !slices.Contains(present, kind) {
			present = append(present, kind)
		}
	}
	former := slices.DeleteFunc(slices.Clone(stored.Value), func(old schema.GroupVersionKind) bool {
		return slices.ContainsFunc(present, func(kind schema.GroupVersionKind) bool { return kind.GroupKind() == old.GroupKind() })
	})
	if all := slices.Concat(present, former); !slices.Equal(all, stored.Value) {
		if err := record.Put(ctx, c.Cluster.Etcd, all); err != nil {
			return err
		}
	}
	// Without an owner, wrangler looks for what to prune only where the file still has objects of that kind.
	err = c.Apply.WithContext(ctx).WithOwnerKey(api.Name, api.Resource.GroupVersion().WithKind(api.Kind)).WithSetID("quorate-manifest/" + name).WithDynamicLookup().
		WithDefaultNamespace(metav1.NamespaceDefault).WithGVK(former...).ApplyObjects(objects...)
	if err != nil || len(former) == 0 {
		return err
	}
	return record.Put(ctx, c.Cluster.Etcd, present)
}
