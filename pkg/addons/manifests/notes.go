package manifests

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/health"
)

// Notes names the manifests whose copies differ. It returns none while etcd is away, which others report.
func Notes(ctx context.Context, kv clientv3.KV) []health.Problem {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	s, _ := readSurvey(ctx, kv)
	return s.notes()
}

func (s survey) notes() (notes []health.Problem) {
	unknown := listing.Short(s.unknown(""))
	upgrade := "start this release on " + unknown + ", or delete the Node of a server that is gone"
	for _, name := range slices.Sorted(maps.Keys(s.records)) {
		r := s.records[name]
		var applied, others []string
		left := false
		for server, c := range r.Copies {
			if c.Version == r.Current {
				applied, left = append(applied, s.nodes[server]), left || len(c.Left) > 0
			} else {
				others = append(others, s.nodes[server])
			}
		}
		slices.Sort(applied)
		slices.Sort(others)
		note := health.Problem{Next: "make the copies the same, or delete the old ones; to have a copy applied, change it while its server runs (a comment is enough)"}
		switch stale := listing.Short(others); {
		case len(others) > 0 && len(applied) > 0:
			note.What = fmt.Sprintf("the copies of manifest %s differ: that on %s is applied; that on %s is not, and what it holds is not deleted",
				name, listing.Short(applied), stale)
		case len(others) > 0 && r.Current == "" && unknown != "":
			note = health.Problem{What: fmt.Sprintf("manifest %s on %s is not applied, as it differs from what another server has applied", name, stale), Next: upgrade}
		case len(others) > 0:
			note.What = fmt.Sprintf("manifest %s on %s is not applied, as it differs from a newer copy that was", name, stale)
		case left && unknown != "":
			note = health.Problem{What: fmt.Sprintf("what has left manifest %s is not deleted yet, as a copy on %s may hold it", name, unknown), Next: upgrade}
		default:
			continue
		}
		notes = append(notes, note)
	}
	return notes
}
