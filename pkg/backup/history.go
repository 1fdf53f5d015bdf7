package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"reflect"
	"strings"

	"filippo.io/age"

	"quorate.dev/quorate/pkg/base/config"
)

// A History is all that a store held of one cluster when it was listed.
type History struct {
	reader Reader
	// folder is that of one timeline, or empty for all.
	folder, fingerprint string
	catalog             Catalog
	chains              []Chain
}

// OpenHistory lists the folder or bucket that a request names.
func OpenHistory(ctx context.Context, q Request) (History, error) {
	keys, err := ReadKeys(q.Settings.IdentityFile)
	if err != nil {
		return History{}, err
	}
	return q.history(ctx, Reader{Keys: keys, Scratch: q.Scratch, Progress: q.Progress})
}

// Reread lists the store again.
func (h History) Reread(ctx context.Context) (_ History, err error) {
	if h.catalog, err = ReadCatalog(ctx, h.reader.Store); err != nil {
		return h, err
	}
	if h.chains, err = h.catalog.candidates(h.folder, h.fingerprint); err != nil {
		return h, fmt.Errorf("%s %w", h.URL(), err)
	}
	return h, nil
}

// URL locates the history, for people.
func (h History) URL() string { return h.reader.Store.URL(h.folder) }

// End returns the last point that any file speaks of, and its timeline.
func (h History) End() (Timeline, Point) {
	last := h.chains[len(h.chains)-1]
	return last.Timeline, last.end()
}

// Find rebuilds the database at a target.
func (h History) Find(ctx context.Context, target config.Target) (f Found, err error) {
	chain, err := choose(h.chains, target)
	if err != nil {
		return f, err
	}
	f.catalog, f.reader = h.catalog, h.reader
	f.Restored, err = h.reader.Restore(ctx, chain, target)
	return f, err
}

// CheckSealed checks what it can of a point of the last timeline without decrypting: that the snapshot
// can be read, and that the deltas follow it without a gap and match their checksums.
func (h History) CheckSealed(ctx context.Context, target config.Target) error {
	chain := h.chains[len(h.chains)-1]
	plan, err := chain.Plan(target)
	if err != nil {
		return err
	}
	err = h.reader.read(ctx, plan.Base.Name, &meter{}, func(file io.Reader) error {
		if _, err := age.ExtractHeader(file); err != nil && strings.HasSuffix(plan.Base.Name, ".age") {
			return damaged("%v", err)
		}
		_, err := io.Copy(io.Discard, file)
		return err
	})
	p := replay{timeline: chain.Timeline, at: plan.Base.Point}
	for _, d := range plan.Deltas {
		if err == nil {
			err = h.reader.read(ctx, d.Name, &meter{}, func(file io.Reader) error { return p.apply(ctx, d, file) })
		}
	}
	if errors.Is(err, fs.ErrNotExist) { // merged into another since the listing
		if again, failure := h.Reread(ctx); failure == nil && !reflect.DeepEqual(again.chains, h.chains) {
			return again.CheckSealed(ctx, target)
		}
	}
	return err
}
