package backup

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
)

func TestASuspicionCoversOneServersFilesInItsTime(t *testing.T) {
	h := &listing{revision: 1}
	for _, node := range []string{"a", "b", "a", "ba", "a"} {
		h.delta(10)
		h.snapshot(OnDemand, node)
	}
	mark := suspicion{node: "a", since: time.Unix(15, 0), until: Point{45, time.Unix(45, 0)}}.name(testTimeline)
	catalog := NewCatalog(append(slices.Clone(h.files), store.File{Name: mark}))
	var suspect []int64
	for _, s := range catalog.Snapshots {
		if s.Suspect {
			suspect = append(suspect, s.Revision)
		}
	}
	require.Equal(t, []int64{31}, suspect)
	require.False(t, catalog.Chain(testTimeline).endsSuspect())
	require.NotContains(t, catalog.Expired(testTimeline, 0), mark)
	require.Equal(t, []string{mark}, NewCatalog([]store.File{{Name: mark}}).Expired(testTimeline, 0), "it goes with the last of its files")
}

func TestARestoreGoesRoundASuspectSnapshot(t *testing.T) {
	r := newRig(t, nil)
	r.db.put(1)
	save := func(at time.Time) Snapshot {
		image, err := r.capture(t.Context())
		require.NoError(t, err)
		defer image.Close()
		image.Time = at
		s, err := r.Save(t.Context(), image, "snap", Base, 0)
		require.NoError(t, err)
		return s
	}
	sound := save(time.Now().Add(-time.Hour))
	r.db.put(3)
	r.delta(sound.Revision)
	suspect := save(time.Now().Add(-time.Minute))
	require.NoError(t, r.MarkSuspect(t.Context(), time.Now().Add(-2*time.Minute), Point{r.db.Rev(), time.Now().Add(-time.Second)}, false))

	found, err := r.restore(config.Target{})
	require.NoError(t, err)
	found.Close()
	require.Equal(t, sound.Name, found.Plan.Base.Name)
	require.Equal(t, suspect.Revision, found.Revision)
	require.Equal(t, []string{found.Plan.Deltas[0].Name}, found.Suspects)

	_, err = r.survey(t.Context(), 0)
	require.NoError(t, err)
	found, err = r.restore(config.Target{})
	require.NoError(t, err)
	found.Close()
	require.Empty(t, found.Suspects, "the backups go on from a new snapshot")
}
