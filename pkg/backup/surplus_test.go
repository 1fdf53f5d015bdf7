package backup

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
)

func TestSurplusGoesByTheWholeName(t *testing.T) {
	// A taken is a snapshot, whose marker gives the length of its name unless it is old.
	type taken struct {
		name, node string
		kind       Kind
		old        bool
	}
	for title, c := range map[string]struct {
		snapshots []taken
		prune     string
		want      []string
	}{
		"a longer name":              {[]taken{{"db-prod", "a", OnDemand, false}, {"db", "a", OnDemand, false}}, "db", []string{"db-a"}},
		"a longer name, old markers": {[]taken{{"db-prod", "a", OnDemand, true}, {"db", "a", OnDemand, true}}, "db", []string{"db-a"}},
		"a Node with dashes":         {[]taken{{"db", "prod-b", OnDemand, false}, {"db-prod", "c", OnDemand, false}}, "db", []string{"db-prod-b"}},
		"a Node that ends the name":  {[]taken{{"db", "prod-a", OnDemand, false}}, "db-prod", nil},
		"an old marker of a Node that has led": {
			[]taken{{"db", "node-2", OnDemand, true}, {"snap", "node-2", Scheduled, true}}, "db", []string{"db-node-2"},
		},
		"an old marker of an unknown Node": {[]taken{{"db", "node-2", OnDemand, true}}, "db", nil},
		"an old marker that fits two Nodes": {
			[]taken{{"db-prod", "a", OnDemand, true}, {"snap", "prod-a", Scheduled, true}}, "db", nil,
		},
	} {
		t.Run(title, func(t *testing.T) {
			var files []store.File
			for i, each := range append(c.snapshots, taken{c.prune, "a", OnDemand, false}) {
				s := Snapshot{File: store.File{Name: fmt.Sprintf("%s-%s-%d.zip", each.name, each.node, 1e9+i)}, Timeline: testTimeline, Kind: each.kind}
				if s.Time = time.Unix(int64(i), 0); !each.old {
					s.nameLength = int64(len(each.name))
				}
				files = append(files, s.File, store.File{Name: s.marker()})
			}
			w := Writer{Timeline: testTimeline, Node: "a", Retention: 1, settings: config.Backup{Name: "snap"}}
			var got []string
			for _, s := range w.Surplus(NewCatalog(files).Snapshots, c.prune) {
				got = append(got, s.stem())
			}
			require.Equal(t, c.want, got)
		})
	}
}
