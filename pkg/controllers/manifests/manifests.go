// Package manifests keeps the files in server/manifests applied.
//
// An object that is taken out of a file is deleted. Deleting the file deletes
// nothing, as in K3s: a folder that is empty by accident must not empty a cluster.
// A file that is broken or over a limit is refused whole, and the others are applied.
// An edit made with kubectl is undone, but what a controller has set stays until the object's text changes.
package manifests

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/sirupsen/logrus"
	"k8s.io/client-go/discovery"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/watched"
)

const (
	// A file is read once two scans have found it the same, so that one which is being written is not.
	scanInterval = time.Second
	// pruneDelay is how long no file must have changed before an object is deleted. A slow copy has then
	// finished, and an object that has moved to another file has been taken over by that one.
	pruneDelay = 10 * time.Second
	// reapplyInterval is how soon an object that someone changed is put right.
	reapplyInterval = 30 * time.Second
	retryInterval   = 5 * time.Second
)

// Controller is the manifests controller.
type Controller struct {
	Dir string
	// Server is this server's ID.
	Server  string
	Kube    *kube.Clients
	Apply   apply.Apply
	Cluster *cluster.Cluster
	// Discovery, if set, tells which of a file's former kinds exist.
	Discovery discovery.DiscoveryInterface

	files map[string]*file
	// changed is when a file was last seen to change.
	changed time.Time
}

// Run applies the files until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.files = map[string]*file{}
	if c.Kube != nil {
		c.Apply, c.Discovery = c.Kube.Apply, c.Kube.Discovery()
	}
	var trouble logging.Once
	for {
		names, err := list(c.Dir)
		if err != nil {
			trouble.Warnf("Cannot read all of %s: %v", c.Dir, err)
		}
		// Before any is applied, and as of now: applying may take longer than pruneDelay.
		steady := c.scan(names)
		mayPrune := time.Since(c.changed) >= pruneDelay
		for _, name := range steady {
			c.reconcile(ctx, name, mayPrune)
		}
		if !watched.Pause(ctx, scanInterval, nil) {
			return
		}
	}
}

// scan returns those of the sorted names whose files have not changed since the last scan.
func (c *Controller) scan(names []string) (steady []string) {
	maps.DeleteFunc(c.files, func(name string, _ *file) bool {
		_, listed := slices.BinarySearch(names, name)
		return !listed
	})
	for _, name := range names {
		if c.files[name] == nil {
			c.files[name] = &file{}
		}
		if f, seen := c.files[name], stampOf(filepath.Join(c.Dir, name)); seen == f.stamp {
			steady = append(steady, name)
		} else {
			f.stamp, f.due, c.changed = seen, time.Time{}, time.Now()
		}
	}
	return steady
}

func (c *Controller) reconcile(ctx context.Context, name string, mayPrune bool) {
	f, path := c.files[name], filepath.Join(c.Dir, name)
	if time.Now().Before(f.due) && (f.pruned || !mayPrune) {
		return
	}
	objects, err := f.load(path)
	if stampOf(path) != f.stamp { // it is being written again
		return
	} else if err == nil {
		err = c.apply(ctx, round{name: name, objects: objects, prune: mayPrune, repeat: f.applied})
	}
	f.due, f.pruned = time.Now().Add(reapplyInterval), mayPrune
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
