package backup

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.uber.org/zap"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/epoch"
)

// threeDeltas returns a snapshot at revision 1, and deltas that end at 11, 21 and 31.
func threeDeltas(t *testing.T, change func(*config.Backup)) *rig {
	r := newRig(t, change)
	r.snapshot(Base, 0)
	for saved := int64(1); saved < 31; saved = r.delta(saved) {
		r.db.put(10)
	}
	return r
}

func TestOverlappingDeltasEndAtTheHighest(t *testing.T) {
	r := newRig(t, nil)
	r.db.put(9)
	r.snapshot(Base, 0)
	r.db.put(10)
	r.delta(10)
	r.db.put(5)
	r.delta(10)
	found, err := r.restore(config.Target{})
	require.NoError(t, err)
	defer found.Close()
	require.EqualValues(t, 25, found.Revision)
	require.Len(t, found.Plan.Deltas, 1)
}

func TestSnapshotCountsAtItsOwnRevision(t *testing.T) {
	r := newRig(t, nil)
	image, err := Capture(t.Context(), r.dir, func(ctx context.Context) (io.ReadCloser, error) {
		for saved := int64(1); saved < 16; saved = r.delta(saved) {
			r.db.put(5)
		}
		r.db.put(2)
		return r.db.Snapshot(ctx)
	})
	require.NoError(t, err)
	defer image.Close()
	require.EqualValues(t, 18, image.Revision)
	_, err = r.Save(t.Context(), image, "snap", Base, 0)
	require.NoError(t, err)
	r.db.put(3)
	r.requireRestores(r.delta(16))
}

func TestDamageIsNamedWithTheNearestPoint(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"missing": nil,
		"empty":   func([]byte) []byte { return nil },
		"cut":     func(b []byte) []byte { return b[:len(b)-1] },
		"flipped": func(b []byte) []byte { b[len(b)/2] ^= 1; return b },
		"newer":   func(b []byte) []byte { b[4]++; return b },
	} {
		t.Run(name, func(t *testing.T) {
			r := threeDeltas(t, nil)
			deltas := r.chain().Deltas
			named := deltas[1].Name
			if data, err := os.ReadFile(r.path(named)); damage == nil {
				require.NoError(t, os.Remove(r.path(named)))
				named = deltas[2].Name
			} else {
				require.NoError(t, errors.Join(err, os.WriteFile(r.path(named), damage(data), 0o600)))
			}
			_, err := r.restore(config.Target{})
			require.ErrorContains(t, err, named)
			require.ErrorContains(t, err, "nearest point that can be restored is revision 11 ")
			r.requireRestores(11)
		})
	}
}

func TestTargetOutsideTheSpanIsRefused(t *testing.T) {
	r := threeDeltas(t, nil)
	for target, want := range map[config.Target]string{
		{Revision: 32}:                     `after the last backup, .*\.delta; the nearest .* revision 31 `,
		{Time: time.Now().Add(time.Hour)}:  `after the last backup.*revision 31 `,
		{Time: time.Now().Add(-time.Hour)}: `before the oldest snapshot, snap-a-\d+; the nearest .* revision 1 `,
	} {
		_, err := r.restore(target)
		require.Error(t, err)
		require.Regexp(t, want, err.Error())
	}
}

func TestDamagedSnapshotIsGoneRound(t *testing.T) {
	r := threeDeltas(t, nil)
	r.snapshot(Scheduled, 1)
	require.NoError(t, os.Truncate(r.path(r.chain().newest().Name), 4096))
	found, err := r.restore(config.Target{})
	require.NoError(t, err)
	defer found.Close()
	require.EqualValues(t, 31, found.Revision)
	require.Len(t, found.Skipped, 1)
}

func TestTimesAreThoseOfTheWritesAndNotOfTheirSaving(t *testing.T) {
	r := newRig(t, nil)
	r.snapshot(Base, 0)
	start := time.Now().Add(time.Second)
	at := func(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }
	r.Clock.Tell(1, at(0))
	for _, seconds := range []float64{1, 2, 3, 60, 61} { // the server is off for a while
		r.db.put(1)
		r.Clock.Tell(r.db.Rev(), at(seconds))
	}
	r.delta(1)
	for seconds, want := range map[float64]int64{0.5: 1, 1: 2, 2.9: 3, 3.5: 4, 60.5: 5, 61: 6} {
		found, err := r.restore(config.Target{Time: at(seconds)})
		require.NoError(t, err, seconds)
		require.Equal(t, want, found.Revision, seconds)
		found.Close()
	}
	_, err := r.restore(config.Target{Time: at(30)})
	require.ErrorContains(t, err, "server was off")
}

func TestEncryptedStoreMergesWithoutTheKey(t *testing.T) {
	key, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	r := threeDeltas(t, func(b *config.Backup) { b.Recipients, b.Compress = []string{key.Recipient().String()}, true })
	done, err := r.Compact(t.Context(), true, r.capture)
	require.NoError(t, err)
	require.Regexp(t, `\.zip\.age$`, done.Snapshot.Name)
	require.Len(t, r.chain().Deltas, 1)

	_, err = r.restore(config.Target{})
	require.ErrorContains(t, err, "--etcd-snapshot-identity")
	r.settings.IdentityFile = filepath.Join(r.dir, "key")
	other, _ := age.GenerateX25519Identity()
	require.NoError(t, os.WriteFile(r.settings.IdentityFile, []byte(other.String()), 0o600))
	_, err = r.restore(config.Target{})
	require.ErrorContains(t, err, "another key")
	require.NoError(t, os.WriteFile(r.settings.IdentityFile, []byte("\ufeff# as Notepad saves it\r\n"+key.String()+"\r\n"), 0o600))
	r.requireRestores(17)
}

func TestStockEtcdutlReadsSnapshotsFoldedOrNot(t *testing.T) {
	r := threeDeltas(t, nil)
	_, err := r.Compact(t.Context(), true, nil)
	require.NoError(t, err)
	r.db.put(1)
	r.snapshot(Scheduled, 1)
	snapshots := r.chain().Snapshots[1:]
	require.Len(t, snapshots, 2)
	for _, s := range snapshots {
		dir := t.TempDir()
		require.NoError(t, snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
			SnapshotPath: r.path(s.Name), OutputDataDir: dir, Name: "a", PeerURLs: []string{"http://127.0.0.1:2380"}, InitialCluster: "a=http://127.0.0.1:2380",
		}))
		require.Equal(t, r.db.at(t, s.Revision), openDatabase(t, filepath.Join(dir, "member", "snap", "db")).at(t, 0))
	}
}

func TestArchiveThatWouldExpandTooFarIsRefused(t *testing.T) {
	var bomb bytes.Buffer
	archive := zip.NewWriter(&bomb)
	_, err := archive.CreateRaw(&zip.FileHeader{Name: "snap", Method: zip.Deflate, UncompressedSize64: MaxExpanded + 1})
	require.NoError(t, errors.Join(err, archive.Close()))
	_, err = unpack(&bomb, nil, t.TempDir())
	require.ErrorIs(t, err, errTooLarge)
	_, err = io.Copy(io.Discard, &bounded{bytes.NewReader(make([]byte, 11)), 10})
	require.ErrorIs(t, err, errTooLarge)
}

func TestClustersAndTimelinesInOneStoreStayApart(t *testing.T) {
	first := threeDeltas(t, nil)
	share := func(timeline Timeline, writes int) *rig {
		r := newRig(t, func(b *config.Backup) { b.Dir, b.Retention = first.settings.Dir, 1 })
		r.Timeline = timeline
		r.db.put(writes)
		r.snapshot(Scheduled, time.Now().Unix()+1)
		return r
	}
	reached := func(path, fingerprint string, to int64) int64 {
		found, err := Find(t.Context(), Request{Restore: config.Restore{Path: path, To: config.Target{Revision: to}}, Fingerprint: fingerprint, Scratch: first.dir})
		require.NoError(t, err)
		defer found.Close()
		return found.Revision
	}
	foreign, next := share(Timeline{Fingerprint: "def", Cluster: 2}, 4), share(Timeline{Fingerprint: "abc", Epoch: 1, Cluster: 3}, 99)
	_, err := first.restore(config.Target{})
	require.ErrorContains(t, err, "several clusters")
	require.EqualValues(t, 5, reached(first.settings.Dir, "def", 0))
	require.EqualValues(t, 100, reached(first.settings.Dir, "abc", 0))
	require.EqualValues(t, 7, reached(first.settings.Dir, "abc", 7))
	require.EqualValues(t, 31, reached(first.path(testTimeline.dir()), "", 0))

	next.DataDir = datadir.Dir(t.TempDir())
	reset := epoch.Reset{Cluster: next.Timeline.Cluster, From: epoch.Point{Cluster: testTimeline.Cluster, Revision: 31}}
	require.NoError(t, datadir.WriteJSON(next.DataDir.Epochs(), epoch.Record{Reset: reset}))
	_, err = next.Prune(t.Context())
	require.NoError(t, err)
	require.Empty(t, first.chain().Spans(), "an earlier timeline that ends at the reset ages out")
	require.Len(t, foreign.chain().Spans(), 1)
}

func TestSchedulerGoesOnFromANewSnapshotAfterCompaction(t *testing.T) {
	r := threeDeltas(t, func(b *config.Backup) { b.DeltaPeriod = 5 * time.Millisecond })
	r.db.put(10)
	compacted, err := r.db.Compact(traceutil.TODO(), 40)
	require.NoError(t, err)
	<-compacted
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var scheduler sync.WaitGroup
	scheduler.Go(func() { r.Run(ctx) })
	_, err = r.Status.Await(ctx, func(s Status) bool { return s.Saved.Revision == 41 })
	require.NoError(t, err)
	r.db.put(3)
	_, err = r.Status.Await(ctx, func(s Status) bool { return s.Saved.Revision == 44 })
	require.NoError(t, err)
	r.db.put(1)
	cancel()
	scheduler.Wait()
	require.Len(t, r.chain().Spans(), 2)
	r.requireRestores(45) // saved as it stopped
}

// stuck is a store whose writes hang.
type stuck struct {
	store.Store
	entered chan int64
}

func (s stuck) Create(ctx context.Context, name string, _ *io.SectionReader) error {
	s.entered <- number(deltaPattern.FindStringSubmatch(filepath.Base(name))[2])
	return errors.New("down")
}

func TestSizeLimitBoundsWhatIsHeld(t *testing.T) {
	r := newRig(t, nil)
	slow := stuck{r.Store, make(chan int64, 1)}
	r.Store = slow
	recorded := make(chan error)
	go func() {
		_, err := r.record(t.Context(), 1)
		recorded <- err
	}()
	// The period is an hour, so only the limit makes it write.
	for range segmentLimit>>20 + 1 {
		r.db.Put([]byte("key"), make([]byte, 1<<20), 0)
	}
	require.ErrorContains(t, <-recorded, "down")
	require.LessOrEqual(t, <-slow.entered, int64(segmentLimit>>20+2))
}

func TestCompactionIsDueByRevisionsOrByWeight(t *testing.T) {
	chain := func(revisions, size int64) Chain {
		return Chain{
			Snapshots: []Snapshot{{File: store.File{Name: "s", Size: 1000}, Point: Point{Revision: 5}}},
			Deltas:    []Delta{{File: store.File{Name: "d", Size: size}, First: 6, Last: Point{Revision: 5 + revisions}}},
		}
	}
	require.False(t, chain(999_999, 1000).compactionDue())
	require.True(t, chain(1_000_000, 1).compactionDue())
	require.True(t, chain(1, 1001).compactionDue())
}

func TestMergingKeepsDaysOfDeltasToAFewFiles(t *testing.T) {
	var c Chain
	var rewritten int64
	const files, size = 5 * 12 * 360, 50 << 10 // five rounds of twelve hours
	for i := int64(1); i <= files; i++ {
		if c.Deltas = append(c.Deltas, Delta{store.File{Size: size}, i, Point{Revision: i}}); i%60 != 0 {
			continue
		}
		for _, group := range c.merges() { // the newest first
			merged := Delta{First: group[0].First, Last: group[len(group)-1].Last}
			merged.Size = (merged.Last.Revision - merged.First + 1) * size
			at := slices.Index(c.Deltas, group[0])
			c.Deltas, rewritten = slices.Concat(c.Deltas[:at], []Delta{merged}, c.Deltas[at+len(group):]), rewritten+merged.Size
		}
	}
	require.Less(t, len(c.Deltas), 100)
	require.Less(t, rewritten, int64(8*files*size))
}

func FuzzDelta(f *testing.F) {
	var b batch
	require.NoError(f, b.add(Change{Point: Point{2, time.Unix(1, 0)}, Events: []*mvccpb.Event{{Kv: &mvccpb.KeyValue{Key: []byte("k"), ModRevision: 2}}}}))
	s, err := b.seal(1, nil)
	require.NoError(f, err)
	f.Add(s.appendTo(nil), b.records)
	reader := newDeltaReader(nil)
	f.Fuzz(func(t *testing.T, file, records []byte) {
		if s, err := readSegment(bytes.NewReader(file)); err == nil && file[5] <= 1 {
			require.True(t, bytes.HasPrefix(file, s.appendTo(nil)))
		}
		// Sealed here, so that the records get past the checksum.
		s, err := (&batch{2, Point{Revision: 2}, records, []block{{end: len(records)}}}).seal(1, nil)
		require.NoError(t, err)
		if err := reader.read(s, func(c Change) error {
			require.EqualValues(t, 2, c.Events[0].Kv.ModRevision)
			return nil
		}); err != nil {
			require.ErrorIs(t, err, errDamaged)
		}
	})
}

func TestRehearsalInTheSameStoreDoesNotPassForTheLatest(t *testing.T) {
	production := threeDeltas(t, nil)
	rehearsal := newRig(t, func(b *config.Backup) { b.Dir = production.settings.Dir })
	rehearsal.Timeline = Timeline{Fingerprint: "abc", Epoch: 1, Cluster: 2}
	rehearsal.snapshot(Base, 0)
	production.db.put(1)
	production.Clock.Tell(32, time.Now().Add(time.Hour))
	production.delta(31)
	_, err := production.restore(config.Target{})
	require.ErrorContains(t, err, "side by side")
}

func TestDeltasCatchUpWithASnapshotThatIsAhead(t *testing.T) {
	r := threeDeltas(t, nil)
	r.db.put(5)
	r.snapshot(Scheduled, 1)
	require.EqualValues(t, 31, r.chain().resume(0))
	require.EqualValues(t, 36, r.chain().resume(31))
}

func TestCompactionMendsAChainWithADamagedDelta(t *testing.T) {
	r := threeDeltas(t, nil)
	r.db.put(1)
	r.delta(31)
	require.NoError(t, os.Truncate(r.path(r.chain().Deltas[1].Name), 50))
	done, err := r.Compact(t.Context(), false, r.capture)
	require.ErrorIs(t, err, errDamaged)
	require.Equal(t, Base, done.Snapshot.Kind)
	require.Len(t, r.chain().Deltas, 3, "the two after it are merged")
	r.requireRestores(32)
}

func TestDamageInAMergedFileCostsOnlyWhatFollows(t *testing.T) {
	r := threeDeltas(t, nil)
	_, err := r.Compact(t.Context(), false, r.capture)
	require.NoError(t, err)
	merged := r.chain().Deltas[0]
	require.NoError(t, os.Truncate(r.path(merged.Name), merged.Size-1))
	_, err = r.restore(config.Target{})
	require.ErrorContains(t, err, "nearest point that can be restored is revision 21 ")
	r.requireRestores(21)
}

func TestBacklogAfterAPauseIsLate(t *testing.T) {
	var c Clock
	start := time.Now()
	c.Tell(1, start)
	c.Tell(1, start.Add(time.Hour))
	c.Tell(9, start.Add(time.Hour+ClockInterval))
	_, late := c.stamp(2, start)
	require.True(t, late)
}
