// Package manifests keeps the files in server/manifests applied.
//
// Each server has its own folder, and a record in etcd says which version of a file each has. Only the version that
// was changed last is applied, so copies that differ do not take turns. An object that is taken out of a file is deleted,
// once no server's copy holds it. Deleting the file deletes nothing, as in K3s: a folder that is empty by accident must
// not empty a cluster.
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

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/kube"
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
	Server string
	Kube   *kube.Clients
	Etcd   clientv3.KV

	files map[string]*file
	// scanned is set after the first scan, and changed is when a file was last seen to come, change or go.
	scanned bool
	changed time.Time
	// reportDue is when the records are next compared with the whole folder.
	reportDue time.Time
}

// Run applies the files until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.files, c.changed = map[string]*file{}, time.Now()
	var unreadable logging.Once
	run.Loop{Name: "apply the files in " + c.Dir + " yet", Every: scanInterval}.Run(ctx, func(ctx context.Context) error {
		names, err := list(c.Dir)
		if err != nil {
			unreadable.Warnf("Cannot read all of %s: %v", c.Dir, err)
			c.changed = time.Now() // what is missing from the list may still be there
		}
		return c.pass(ctx, c.scan(names))
	})
}

// pass does what is due.
func (c *Controller) pass(ctx context.Context, steady []string) error {
	// Before any is applied, and as of now: applying may take longer than pruneDelay.
	settled := time.Since(c.changed) >= pruneDelay
	due := slices.DeleteFunc(steady, func(name string) bool {
		f := c.files[name]
		return time.Now().Before(f.due) && (f.pruned || !settled)
	})
	if len(due) == 0 && time.Now().Before(c.reportDue) {
		return nil
	}
	s, err := readSurvey(ctx, c.Etcd)
	if err != nil || s.nodes[c.Server] == "" { // the others would take its copies for those of a server that is gone
		return err
	}
	for _, name := range due {
		c.reconcile(ctx, s, name, settled)
	}
	return c.report(ctx, s, settled)
}

// report takes the files that are gone off the record, and says once that all others are on it.
func (c *Controller) report(ctx context.Context, s survey, settled bool) error {
	next := time.Now().Add(reapplyInterval)
	for name, r := range s.records {
		if _, had := r.Copies[c.Server]; !had || c.files[name] != nil {
			continue
		}
		if !settled {
			next = c.changed.Add(pruneDelay)
		} else if err := s.write(ctx, c.Etcd, name, r.keeping(func(server string) bool { return server != c.Server })); err != nil {
			return err
		}
	}
	node := s.nodes[c.Server]
	if own, unreported := s.unreported[node]; unreported {
		for _, f := range c.files {
			if !f.recorded {
				return nil
			}
		}
		if err := reports.At(node).Put(ctx, c.Etcd, own); err != nil {
			return err
		}
	}
	c.reportDue = next
	return nil
}

// scan returns those of the sorted names whose files have not changed since the last scan.
func (c *Controller) scan(names []string) (steady []string) {
	maps.DeleteFunc(c.files, func(name string, _ *file) bool {
		_, listed := slices.BinarySearch(names, name)
		if !listed {
			c.changed, c.reportDue = time.Now(), time.Time{}
		}
		return !listed
	})
	for _, name := range names {
		if c.files[name] == nil {
			c.files[name] = &file{}
		}
		if f, seen := c.files[name], stampOf(filepath.Join(c.Dir, name)); seen == f.stamp {
			steady = append(steady, name)
		} else {
			f.stamp, f.due, f.watched, c.changed = seen, time.Time{}, c.scanned, time.Now()
		}
	}
	c.scanned = true
	return steady
}

func (c *Controller) reconcile(ctx context.Context, s survey, name string, mayPrune bool) {
	f, path := c.files[name], filepath.Join(c.Dir, name)
	objects, err := f.load(path)
	if stampOf(path) != f.stamp { // it is being written again
		return
	}
	if f.recorded = f.recorded || len(objects) == 0; err == nil {
		err = c.apply(ctx, s, round{file: f, name: name, objects: objects, prune: mayPrune})
	}
	f.due, f.pruned = time.Now().Add(reapplyInterval), mayPrune
	switch {
	case ctx.Err() != nil:
	case err == nil:
		if !f.applied {
			logrus.Infof("Applied %s", path)
		}
	case errors.Is(err, cluster.ErrConflict):
		f.due = time.Time{}
		return
	case errors.Is(err, errNotCurrent):
		f.trouble.Warnf("Not applying %s: %v; `quorate status` says what to do", path, err)
	case errors.Is(err, f.refusal):
		f.trouble.Warnf("Cannot apply %s: %v", path, err)
	default:
		f.due = time.Now().Add(retryInterval)
		f.trouble.Warnf("Cannot apply %s, retrying: %.2000s", path, err.Error())
	}
	f.applied = err == nil
}
