package backup

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quorate.dev/quorate/pkg/backup/store"
)

func (h *listing) delta(revisions int64) {
	first := h.revision + 1
	h.revision += revisions
	h.files = append(h.files, store.File{Name: deltaName(testTimeline, first, Point{h.revision, time.Unix(h.revision, 0)})})
}

func (h *listing) drop(c cut) {
	h.files = slices.DeleteFunc(h.files, func(f store.File) bool { return slices.Contains(c.names, f.Name) })
}

func TestCutsTakeTheOldestSpanAndNothingThatWasAskedFor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := &listing{revision: 1}
		h.snapshot(Base, "a")
		starts, asked := []int64{1}, 0
		for _, kind := range rapid.SliceOf(rapid.SampledFrom([]Kind{"", "", Base, Scheduled, Compacted, OnDemand})).Draw(t, "files") {
			if kind == Base { // after an outage
				h.revision += 2
			}
			switch kind {
			case "":
				h.delta(2)
			case OnDemand:
				h.snapshot(kind, "a")
				asked++
			default:
				h.snapshot(kind, "a")
				starts = append(starts, h.revision)
			}
		}
		cuts, tail := NewCatalog(h.files).cuts(testTimeline)
		require.Len(t, cuts, len(starts)-1)
		for i, c := range cuts {
			want := slices.DeleteFunc(h.restorable(), func(revision int64) bool { return revision < starts[i+1] })
			h.drop(c)
			require.Subset(t, h.restorable(), want)
			require.False(t, slices.ContainsFunc(NewCatalog(h.files).Chain(testTimeline).Deltas, func(d Delta) bool { return d.Last.Revision <= starts[i+1] }))
		}
		h.drop(tail)
		require.Contains(t, h.restorable(), starts[len(starts)-1])
		require.Len(t, h.files, 2*(asked+1), "those snapshots and the newest are left, with their markers")
	})
}

func TestCutsBeginWithEarlierTimelinesAndSpareOtherClusters(t *testing.T) {
	var files []store.File
	add := func(name string, timeline Timeline, at int64) {
		s := Snapshot{File: store.File{Name: name + "-a-1000000000"}, Timeline: timeline, Kind: Base, Point: Point{at, time.Unix(at, 0)}}
		files = append(files, s.File, store.File{Name: s.marker()})
	}
	own := Timeline{Fingerprint: "abc", Epoch: 2, Cluster: 3}
	first := func() (names []string) {
		cuts, _ := NewCatalog(files).cuts(own)
		for _, c := range cuts {
			names = append(names, Snapshot{File: store.File{Name: c.names[0]}}.stem())
		}
		return names
	}
	add("foreign", Timeline{Fingerprint: "def", Cluster: 9}, 1)
	add("earlier", Timeline{Fingerprint: "abc", Cluster: 1}, 2)
	require.Empty(t, first(), "it is the cluster's only snapshot")
	add("old", own, 5)
	add("new", own, 6)
	add("running", Timeline{Fingerprint: "abc", Epoch: 1, Cluster: 2}, 7)
	require.Equal(t, []string{"earlier-a", "old-a"}, first())
}

func TestOnlyAsMuchGoesAsIsNeeded(t *testing.T) {
	cuts, tail := []cut{{[]string{"a"}, 10}, {[]string{"b"}, 10}}, cut{[]string{"tail"}, 10}
	require.Equal(t, []string{"a"}, cover(cuts, 10).names)
	require.Equal(t, []string{"a", "b"}, cover(cuts, 99).names)
	require.Equal(t, []string{"a", "b"}, coverSnapshot(cuts, tail, 20).names)
	require.Equal(t, []string{"a", "b", "tail"}, coverSnapshot(cuts, tail, 21).names)
	require.Empty(t, coverSnapshot(cuts, tail, 31).names, "the snapshot would not fit anyway")
}

func TestNothingGoesUnlessThatMakesRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(0, 100)
		var cuts []cut
		for _, s := range rapid.SliceOfN(size, 0, 5).Draw(t, "spans") {
			cuts = append(cuts, cut{[]string{"span"}, s + 1})
		}
		tail, needed := cut{[]string{"tail"}, size.Draw(t, "tail")}, rapid.Int64Range(0, 700).Draw(t, "needed")
		gone, renew := coverAhead(cuts, tail, needed, needed+1+size.Draw(t, "early"), size.Draw(t, "database"))
		if renew {
			gone.size += tail.size
		}
		require.True(t, gone.size == 0 || gone.size >= needed, "%d bytes go", gone.size)
		if cover(cuts, needed).size >= needed {
			require.GreaterOrEqual(t, gone.size, needed, "the room can be made")
		}
	})
}
