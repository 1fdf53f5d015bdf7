package snapshots

import (
	"context"
	"time"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/cluster/health"
)

// followEncryption has each store take a snapshot once etcd holds no Secret in the clear any more.
func (c *Controller) followEncryption() {
	before := c.ReadableBefore()
	for i := range c.schedulers {
		if k := c.schedulers[i].Get(); k != nil && before > k.ReadableBefore.Load() && k.Source.Revision() >= before {
			k.ReadableBefore.Store(before)
			k.Rescan()
		}
	}
}

// readable lists this server's backups that may hold Secrets in the clear.
func (c *Controller) readable() (all []health.Readable) {
	add := func(url string, r backup.Readable) {
		found := health.Readable{Node: c.Node, URL: url, Deltas: len(r.Deltas)}
		for _, s := range r.Snapshots {
			found.Snapshots = append(found.Snapshots, s.Name)
		}
		if found.Deltas+len(found.Snapshots) > 0 {
			all = append(all, found)
		}
	}
	for i := range c.schedulers {
		if k := c.schedulers[i].Get(); k != nil {
			add(k.Store.URL(""), k.Status.Get().Readable)
		}
	}
	if c.schedulers[0].Get() != nil {
		c.idle.Store(nil)
	} else if before := c.ReadableBefore(); before > 0 {
		folder := store.Folder(c.Settings.Dir)
		add(folder.URL(""), c.listIdle(folder, before))
	}
	return all
}

// An idleFolder is that of a server which is no voter any more, or has its backups off.
type idleFolder struct {
	before int64
	backup.Readable
}

// listIdle lists the folder once, as only a command changes it, and that calls Rescan.
func (c *Controller) listIdle(folder store.Folder, before int64) backup.Readable {
	if known := c.idle.Load(); known != nil && known.before == before {
		return known.Readable
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	catalog, err := backup.ReadCatalog(ctx, folder)
	found := idleFolder{before, catalog.Readable(c.Fingerprint, before)}
	if err == nil {
		c.idle.Store(&found)
	}
	return found.Readable
}
