package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/reserve"
)

var errMayNotDelete = errors.New("deleting is not allowed there; allow it, or have the store expire old files by itself")

// Prune deletes what retention no longer keeps, and returns the names.
func (w Writer) Prune(ctx context.Context) ([]string, error) {
	catalog, _, err := w.readSparing(ctx)
	if err != nil {
		return nil, err
	}
	if folder, ok := w.Store.(store.Folder); ok {
		folder.Sweep("")
		folder.Sweep(w.Timeline.dir())
	}
	names := catalog.Expired(w.Timeline, w.Retention)
	return names, w.delete(ctx, names...)
}

// Delete deletes a snapshot and its marker.
func (w Writer) Delete(ctx context.Context, s Snapshot) error {
	if s.Kind == "" {
		return w.delete(ctx, s.Name)
	}
	return w.delete(ctx, s.Name, s.marker())
}

func (w Writer) delete(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := w.Store.Delete(ctx, name); errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%s: %w", w.Store.URL(name), errMayNotDelete)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Compaction is what Compact did.
type Compaction struct {
	// Snapshot is the new one, if there is any.
	Snapshot Snapshot
	// Merged deltas have become Files.
	Merged, Files int
}

// Compact merges small deltas. If it is due, or with force, it also folds the
// newest snapshot and its deltas into another. It calls live in place of that
// only if it cannot read the store, which is encrypted or damaged, or has no room to fold.
func (w Writer) Compact(ctx context.Context, force bool, live func(context.Context) (Image, error)) (done Compaction, err error) {
	chain, damage, err := w.mergeAll(ctx, &done)
	var unmerged error
	if errors.Is(err, errMayNotDelete) {
		unmerged = err // a new snapshot shortens a restore all the same
	} else if err != nil {
		return done, err
	}
	newest := chain.newest()
	plan := Plan{newest, chain.follow(newest.Revision)}
	// Without the damaged files the chain may end early, and what follows needs a snapshot of its own.
	if broken := plan.end().Revision < damage.end || chain.endsSuspect(); broken || (newest.Name != "" && len(plan.Deltas) > 0 && (force || chain.compactionDue())) {
		image, kind, err := Image{}, Compacted, errDamaged
		if !broken {
			image, err = w.fold(ctx, plan)
		}
		if errors.Is(err, errDamaged) {
			kind = Base
		}
		if errors.Is(err, ErrNoKey) || errors.Is(err, errDamaged) || errors.Is(err, reserve.ErrNoRoom) {
			image, err = live(ctx)
		}
		if err != nil {
			return done, errors.Join(damage.err, err)
		}
		defer image.Close()
		if done.Snapshot, err = w.Save(ctx, image, w.settings.Name+"-"+string(Compacted), kind, 0); err != nil {
			return done, err
		}
	}
	_, err = w.Prune(ctx)
	return done, cmp.Or(damage.err, err, unmerged)
}

// damage is what merging found wrong, and the revision up to which the chain should reach.
type damage struct {
	err error
	end int64
}

// mergeAll merges around damaged deltas, and returns the chain without them.
func (w Writer) mergeAll(ctx context.Context, done *Compaction) (chain Chain, found damage, err error) {
	var bad []string
	// A writer may be adding deltas all the while, so the passes are counted.
	for again, passes := true, 0; again; passes++ {
		catalog, err := ReadCatalog(ctx, w.Store)
		if err != nil {
			return chain, found, err
		}
		chain, again = catalog.Chain(w.Timeline), false
		if len(bad) > 0 {
			found.end = chain.end().Revision
		}
		for _, name := range bad {
			chain = chain.without(name)
		}
		groups := chain.merges()
		// Where the parts cannot be deleted, every merge would add one more copy of them.
		if passes == 0 && len(groups) > 0 {
			if err := w.delete(ctx, path.Join(w.Timeline.dir(), "no-such-file")); err != nil {
				return chain, found, err
			}
		}
		for _, group := range groups {
			if passes > len(bad) {
				break
			}
			if w.fits(newCut(Snapshot{}, group).size) != nil {
				continue // merging is not worth giving up a span for
			}
			err := w.merge(ctx, group)
			if file, ok := errors.AsType[*fileError](err); ok && errors.Is(err, errDamaged) {
				bad, found.err = append(bad, file.name), errors.Join(found.err, err)
			} else if err != nil {
				return chain, found, err
			} else {
				done.Merged, done.Files = done.Merged+len(group), done.Files+1
			}
			again = true
		}
	}
	return chain, found, nil
}

func (w Writer) fold(ctx context.Context, plan Plan) (_ Image, err error) {
	if err := reserve.CheckCopies(w.DataDir, w.Scratch, reserve.ReplayCopies); err != nil {
		return Image{}, err
	}
	restored, err := Reader{Store: w.Store, Scratch: w.Scratch}.Replay(ctx, plan, config.Target{})
	if err != nil {
		return Image{}, err
	}
	defer restored.CloseOn(&err)
	database, hash := restored.Contents(), sha256.New()
	if _, err := io.Copy(hash, database); err != nil {
		return Image{}, err
	}
	_, err = restored.WriteAt(hash.Sum(nil), database.Size())
	return Image{restored.Scratch, restored.Point}, err
}

// merge writes a run of deltas as one file, and then deletes them.
func (w Writer) merge(ctx context.Context, group []Delta) error {
	var data []byte
	var names []string
	last := Point{Revision: group[0].First - 1}
	for _, d := range group {
		names = append(names, d.Name)
		if err := (Reader{Store: w.Store}).read(ctx, d.Name, &meter{}, func(file io.Reader) error {
			for last.Revision < d.Last.Revision {
				s, err := readSegment(file)
				if err != nil {
					return cutShort(err, io.EOF)
				} else if s.First > last.Revision+1 {
					return damaged("it lacks revision %d", last.Revision+1)
				} else if s.Last > last.Revision {
					data, last = s.appendTo(data), Point{s.Last, d.Last.Time}
				}
			}
			return nil
		}); err != nil {
			return fmt.Errorf("merge deltas: %w", err)
		}
	}
	merged := deltaName(w.Timeline, group[0].First, last)
	if err := w.create(ctx, merged, data); err != nil {
		return err
	}
	return w.delete(ctx, slices.DeleteFunc(names, func(name string) bool { return name == merged })...)
}
