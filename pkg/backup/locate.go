package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
)

// A Request asks for a database out of backups.
type Request struct {
	config.Restore
	Settings config.Backup
	// Fingerprint, if known, picks a cluster in a store that several share.
	Fingerprint string
	Scratch     string
	Progress    func(done, total int64)
}

// Found is the answer to a Request.
type Found struct {
	Restored
	catalog Catalog
	reader  Reader
}

// Latest rebuilds the last point that the store has of a cluster. It reports false if that is the one that was found.
func (f Found) Latest(ctx context.Context, fingerprint string) (latest Restored, newer bool, err error) {
	var last Chain
	var end Point
	for _, c := range f.catalog.Chains {
		if spans := c.Spans(); c.Timeline.Fingerprint == fingerprint && len(spans) > 0 && !spans[len(spans)-1].To.Time.Before(end.Time) {
			last, end = c, spans[len(spans)-1].To
		}
	}
	if end.Revision <= f.Revision {
		return Restored{}, false, nil
	}
	f.reader.Progress = nil
	latest, err = f.reader.Restore(ctx, last, config.Target{Revision: end.Revision})
	return latest, true, err
}

// LastEpoch returns the highest epoch that the store has seen of a cluster.
func (f Found) LastEpoch(fingerprint string) (epoch uint64) {
	for _, c := range f.catalog.Chains {
		if c.Timeline.Fingerprint == fingerprint {
			epoch = max(epoch, c.Timeline.Epoch)
		}
	}
	return epoch
}

// Find rebuilds what a request asks for: one snapshot, or a point out of a store or of one timeline's folder.
func Find(ctx context.Context, q Request) (f Found, err error) {
	r := Reader{Scratch: q.Scratch, Progress: q.Progress}
	if r.Keys, err = ReadKeys(q.Settings.IdentityFile); err != nil {
		return f, err
	}
	location := strings.TrimRight(q.location(), "/")
	var name string
	if r.Store, name, err = store.Split(location, 1, q.Settings.S3); err != nil {
		return f, err
	}
	siblings, err := r.Store.List(ctx, "", false)
	if i := slices.IndexFunc(siblings, func(f store.File) bool { return f.Name == name }); i >= 0 {
		if q.To != (config.Target{}) {
			return f, fmt.Errorf("%s is one snapshot, which holds one state; to restore %s give the folder that it is in", r.Store.URL(name), q.To)
		}
		// What lies beside it only adds detail, so it need not be readable.
		f.catalog, _ = ReadCatalog(ctx, r.Store)
		plan := Plan{Base: Snapshot{File: siblings[i], Point: Point{Time: siblings[i].Modified}}}
		if j := slices.IndexFunc(f.catalog.Snapshots, func(s Snapshot) bool { return s.Name == name }); j >= 0 {
			plan.Base = f.catalog.Snapshots[j]
		}
		f.reader = r
		f.Restored, err = r.Replay(ctx, plan, config.Target{})
		f.Suspects = Chain{}.suspects(plan)
		return f, err
	} else if err != nil && !isDir(location) && !strings.HasPrefix(location, "s3://") {
		return f, err
	}

	h, err := q.history(ctx, r)
	if err != nil {
		return f, err
	}
	return h.Find(ctx, q.To)
}

// history lists the store, or the one timeline's folder, that the request names. r lacks only its Store.
func (q Request) history(ctx context.Context, r Reader) (h History, err error) {
	location, levels := strings.TrimRight(q.location(), "/"), 0
	if path.Base(path.Dir(location)) == timelinesDir {
		levels = 2
	}
	if r.Store, h.folder, err = store.Split(location, levels, q.Settings.S3); err != nil {
		return h, err
	}
	h.reader, h.fingerprint = r, q.Fingerprint
	return h.Reread(ctx)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// location resolves a bare name as K3s does: it is in the bucket if there is one, and else in the folder.
func (q Request) location() string {
	s3 := q.Settings.S3
	switch {
	case strings.Contains(q.Path, "/") || (q.Path != "" && datadir.Exists(q.Path)):
		return q.Path
	case s3.Enabled:
		return "s3://" + path.Join(s3.Bucket, s3.Folder, q.Path)
	}
	return path.Join(q.Settings.Dir, q.Path)
}

// candidates returns the chains of one cluster, or only the one in dir if that is set.
func (c Catalog) candidates(dir, fingerprint string) ([]Chain, error) {
	chains := slices.DeleteFunc(slices.Clone(c.Chains), func(chain Chain) bool { return dir != "" && chain.Timeline.dir() != dir })
	if own := slices.DeleteFunc(slices.Clone(chains), func(chain Chain) bool { return chain.Timeline.Fingerprint != fingerprint }); len(own) > 0 {
		return own, nil
	}
	var names []string
	mixed := false
	for _, chain := range chains {
		names, mixed = append(names, chain.Timeline.dir()), mixed || chain.Timeline.Fingerprint != chains[0].Timeline.Fingerprint
	}
	switch {
	case mixed:
		return nil, fmt.Errorf("holds the backups of several clusters; give the full token (K10...) of the one you mean, or if its CAs were ever rotated, add one of these to the path: %s", strings.Join(names, ", "))
	case len(chains) > 0:
		return chains, nil
	case len(c.Snapshots) > 0 && dir == "":
		return nil, fmt.Errorf("holds snapshots but no timeline; name one, such as %s", c.Snapshots[len(c.Snapshots)-1].Name)
	}
	return nil, errors.New("does not exist or holds no backups; `quorate etcd-snapshot ls` shows where they are")
}
