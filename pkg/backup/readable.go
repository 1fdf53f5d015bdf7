package backup

import "context"

// Readable is the part of a store from before a cluster encrypted its Secrets, which may hold them in the clear.
type Readable struct {
	Snapshots []Snapshot
	Deltas    []Delta
}

// Readable returns the files of a cluster, in any of its timelines, that hold a revision before the given one.
func (c Catalog) Readable(fingerprint string, before int64) (r Readable) {
	for _, chain := range c.Chains {
		if chain.Timeline.Fingerprint != fingerprint {
			continue
		}
		for _, s := range chain.Snapshots {
			if s.Revision < before {
				r.Snapshots = append(r.Snapshots, s)
			}
		}
		for _, d := range chain.Deltas {
			if d.First < before {
				r.Deltas = append(r.Deltas, d)
			}
		}
	}
	return r
}

// DeleteReadable deletes the cluster's files from before a revision, and returns them. A delta
// may also hold later revisions, so it first saves an image from which the chain goes on.
func (w Writer) DeleteReadable(ctx context.Context, before int64, capture func(context.Context) (Image, error)) (Readable, error) {
	catalog, err := ReadCatalog(ctx, w.Store)
	r := catalog.Readable(w.Timeline.Fingerprint, before)
	if err != nil || len(r.Snapshots)+len(r.Deltas) == 0 {
		return Readable{}, err
	}
	image, err := capture(ctx)
	if err != nil {
		return Readable{}, err
	}
	defer image.Close()
	if _, err := w.Save(ctx, image, w.settings.Name, Base, 0); err != nil {
		return Readable{}, err
	}
	for _, s := range r.Snapshots {
		if err := w.Delete(ctx, s); err != nil {
			return Readable{}, err
		}
	}
	for _, d := range r.Deltas {
		if err := w.delete(ctx, d.Name); err != nil {
			return Readable{}, err
		}
	}
	return r, nil
}
