package backup

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func timelineOf(epoch uint64) Timeline {
	return Timeline{Fingerprint: "abc", Epoch: epoch, Cluster: quorum.ID(epoch + 1)}
}

// afterResets lists a store in which each epoch has two rounds, at revisions and times 100 and 110 after its number of hundreds.
func afterResets(resets uint64) Catalog {
	var files []store.File
	for epoch := range resets + 1 {
		for _, at := range []int64{100*int64(epoch) + 100, 100*int64(epoch) + 110} {
			s := Snapshot{File: store.File{Name: fmt.Sprintf("at%d-a-1000000000", at)}, Timeline: timelineOf(epoch), Kind: Scheduled, Round: at, Point: Point{at, time.Unix(at, 0)}}
			files = append(files, s.File, store.File{Name: s.marker()})
		}
	}
	return NewCatalog(files)
}

func snapshotsIn(names []string) (stems []string) {
	for _, name := range names {
		if !strings.Contains(name, "/") {
			stems = append(stems, strings.TrimSuffix(name, "-a-1000000000"))
		}
	}
	return stems
}

func TestRetentionKeepsATimelineThatReachesPastTheReset(t *testing.T) {
	soon, late := time.Unix(1000, 0), time.Unix(1000, 0).AddDate(1, 0, 0)
	for name, tc := range map[string]struct {
		resets uint64
		from   epoch.Point
		now    time.Time
		gone   []string
	}{
		"all of it was kept":            {1, epoch.Point{Cluster: 1, Revision: 110}, soon, []string{"at100", "at110"}},
		"its end was dropped":           {1, epoch.Point{Cluster: 1, Revision: 109}, late, nil},
		"the reset is unknown":          {1, epoch.Point{}, late, nil},
		"another was restored":          {2, epoch.Point{Cluster: 1, Revision: 110}, late, []string{"at100", "at110"}},
		"many, within a week":           {5, epoch.Point{}, soon, nil},
		"many, of which the last three": {5, epoch.Point{}, late, []string{"at100", "at110", "at200", "at210"}},
	} {
		own := timelineOf(tc.resets)
		rest, _ := afterResets(tc.resets).spare(own, tc.from, tc.now)
		require.Equal(t, tc.gone, snapshotsIn(rest.Expired(own, 2)), name)
	}
}

func TestPruneKeepsATimelineThatReachesPastTheReset(t *testing.T) {
	w := Writer{Store: store.Folder(t.TempDir()), Timeline: timelineOf(1), Retention: 1}
	for _, s := range afterResets(1).Snapshots {
		for _, name := range []string{s.Name, s.marker()} {
			require.NoError(t, w.Store.Create(t.Context(), name, io.NewSectionReader(strings.NewReader("x"), 0, 1)))
		}
	}
	gone, err := w.Prune(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"at200"}, snapshotsIn(gone))
}

func TestATimelineThatReachesPastTheResetGoesLastForRoom(t *testing.T) {
	own := timelineOf(2)
	rest, spared := afterResets(2).spare(own, epoch.Point{Cluster: 2, Revision: 210}, time.Unix(1000, 0))
	cuts, _ := rest.cutsSparing(own, spared)
	var order []string
	for _, c := range cuts {
		order = slices.Concat(order, snapshotsIn(c.names))
	}
	require.Equal(t, []string{"at200", "at210", "at300", "at100", "at110"}, order)
}
