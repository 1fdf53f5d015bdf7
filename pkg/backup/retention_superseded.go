package backup

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/aside"
)

// Ends yields each timeline of a cluster, with the last point that any of its files speaks of.
func (c Catalog) Ends(fingerprint string) iter.Seq2[Timeline, Point] {
	return func(yield func(Timeline, Point) bool) {
		for _, chain := range c.Chains {
			if end := chain.end(); chain.Timeline.Fingerprint == fingerprint && end.Revision != 0 && !yield(chain.Timeline, end) {
				return
			}
		}
	}
}

// spare takes out the earlier timelines that may hold the only copy of writes which a reset or restore dropped.
// That is any but the one that t went on from, if it ends where t did so. They stay for as long as a
// member's data that such a reset moved aside. The rest are left to retention.
func (c Catalog) spare(t Timeline, from epoch.Point, now time.Time) (rest Catalog, spared []Chain) {
	var dropped []Chain
	var folders []aside.Folder
	for _, chain := range c.Chains {
		end := chain.end()
		carriedOn := chain.Timeline.Cluster == from.Cluster && end.Revision <= from.Revision
		if chain.Timeline.Fingerprint == t.Fingerprint && chain.Timeline.Epoch < t.Epoch && end.Revision != 0 && !carriedOn {
			dropped, folders = append(dropped, chain), append(folders, aside.Folder{Stamp: c.supersededAt(chain).Unix(), Kind: aside.Superseded})
		}
	}
	// The stamps rise with the epochs, so those that expire are the first.
	slices.SortFunc(folders, func(a, b aside.Folder) int { return cmp.Compare(a.Stamp, b.Stamp) })
	spared = dropped[len(aside.Expired(folders, now)):]
	c.Chains = slices.DeleteFunc(slices.Clone(c.Chains), func(chain Chain) bool {
		return slices.ContainsFunc(spared, func(s Chain) bool { return s.Timeline == chain.Timeline })
	})
	return c, spared
}

// supersededAt returns when the store first saw a later timeline than the chain's. Retention only ever makes that later.
func (c Catalog) supersededAt(old Chain) time.Time {
	at := old.end().Time
	i := slices.IndexFunc(c.Chains, func(chain Chain) bool {
		return chain.Timeline.Fingerprint == old.Timeline.Fingerprint && chain.Timeline.Epoch > old.Timeline.Epoch && len(chain.Snapshots) > 0
	})
	if i >= 0 && c.Chains[i].Snapshots[0].Time.After(at) {
		at = c.Chains[i].Snapshots[0].Time
	}
	return at
}

// readSparing lists the store, and divides it as spare does.
func (w Writer) readSparing(ctx context.Context) (rest Catalog, spared []Chain, err error) {
	catalog, err := ReadCatalog(ctx, w.Store)
	var record epoch.Record
	if w.DataDir != "" {
		record, _ = state.Open(w.DataDir).Epochs() // without it, more is spared
	}
	rest, spared = catalog.spare(w.Timeline, record.For(w.Timeline.Cluster).Reset.From, time.Now())
	return rest, spared, err
}

// cutsSparing is cuts for a store whose spared timelines go last: after all of t's older spans, and each from its beginning.
func (c Catalog) cutsSparing(t Timeline, spared []Chain) (cuts []cut, tail cut) {
	cuts, tail = c.cuts(t)
	own := c.Chain(t)
	if len(own.Snapshots) == 0 {
		return Catalog{Chains: slices.Concat(spared, c.Chains)}.sorted().cuts(t)
	}
	// With only its first snapshot, t adds no cut of its own.
	last, _ := Catalog{Chains: append(slices.Clone(spared), Chain{Timeline: t, Snapshots: firstAutomatic(own)})}.cuts(t)
	return append(cuts, last...), tail
}

func (c Catalog) sorted() Catalog {
	slices.SortStableFunc(c.Chains, func(a, b Chain) int { return cmp.Compare(a.Timeline.Epoch, b.Timeline.Epoch) })
	return c
}

func firstAutomatic(c Chain) []Snapshot {
	i := slices.IndexFunc(c.Snapshots, func(s Snapshot) bool { return s.Kind != OnDemand })
	return c.Snapshots[max(i, 0) : i+1]
}
