package backup

import (
	"context"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/trash"
	"quorate.dev/quorate/pkg/base/watched"
)

// roomInterval is how often a Scheduler looks at etcd's disk, which others fill too.
const roomInterval = time.Second

// A shortening is the record that a folder has given up backups that retention would have kept.
type shortening struct {
	Time time.Time `json:"time"`
	// Enough is the free space at which the disk counts as having room again.
	Enough int64 `json:"enough"`
}

func (k *Scheduler) shorteningFile() string {
	return k.DataDir.Path("server", "backups-shortened.json")
}

// folderDisk returns the file system of the store, if that is a folder beside etcd.
func (w Writer) folderDisk() reserve.Disk {
	if folder, ok := w.Store.(store.Folder); ok {
		return reserve.Measure(w.DataDir, string(folder))
	}
	return reserve.Disk{}
}

// fits refuses a file that would take the store into etcd's reserve.
func (w Writer) fits(size int64) error {
	if folder, ok := w.Store.(store.Folder); ok {
		return reserve.Check(w.DataDir, string(folder), size)
	}
	return nil
}

// snapshotRoom returns the most that taking a snapshot puts on the folder's disk at once.
func (w Writer) snapshotRoom(d reserve.Disk) int64 {
	if reserve.Measure(w.DataDir, w.Scratch).Size == 0 { // its scratch files are elsewhere
		return d.Database
	}
	copies := int64(2)
	for _, layer := range []bool{w.settings.Compress, len(w.recipients) > 0} {
		if layer {
			copies++
		}
	}
	return copies * d.Database
}

// keepRoom keeps etcd's reserve free, and room for the next snapshot besides, until ctx ends.
func (k *Scheduler) keepRoom(ctx context.Context) {
	if past, err := datadir.ReadJSON[shortening](k.shorteningFile()); err == nil {
		k.setShortened(past)
	}
	if watched.Pause(ctx, roomInterval, nil) {
		run.Loop{Name: "make room in " + k.Store.URL(""), Every: roomInterval}.Run(ctx, k.lookAtDisk)
	}
}

func (k *Scheduler) lookAtDisk(ctx context.Context) error {
	// A snapshot that is under way is using the room that was kept for it, and so may a rehearsed restore.
	if reserve.Borrowed(k.DataDir) || !k.copying.TryLock() {
		return nil
	}
	// A little early, so that the snapshot which may be needed below still fits.
	d, lack := k.lacks(func(d reserve.Disk) int64 { return k.snapshotRoom(d) + d.Reserve()/4 })
	k.copying.Unlock()
	if lack == 0 {
		if d.Size == 0 || d.Free >= k.shortened.Get().Enough {
			k.endShortening()
		}
		return nil
	}
	if reserve.BackupsSpared(k.DataDir) {
		return nil
	}
	renew := false
	if err := k.giveUp(ctx, d, func(cuts []cut, tail cut) (oldest cut) {
		oldest, renew = coverAhead(cuts, tail, d.Lacks(k.snapshotRoom(d)), lack, d.Database)
		return oldest
	}); err != nil || !renew {
		return err
	}
	k.surveying.Lock() // or the deltas that have just gone might be written again meanwhile
	defer k.surveying.Unlock()
	defer k.Rescan()
	return k.take(ctx, Base, 0)
}

// roomForDelta gives up what it must for size bytes to fit, short of the newest span.
func (k *Scheduler) roomForDelta(ctx context.Context, size int64) error {
	d, lack := k.lacks(func(reserve.Disk) int64 { return size })
	if lack == 0 {
		return nil
	}
	if err := k.giveUp(ctx, d, func(cuts []cut, _ cut) cut { return coverAll(cuts, lack) }); err != nil {
		return err
	}
	return k.fits(size)
}

// roomForSnapshot gives up what it must for a snapshot to fit.
func (k *Scheduler) roomForSnapshot(ctx context.Context) error {
	d, lack := k.lacks(k.snapshotRoom)
	if lack == 0 {
		return nil
	}
	return k.giveUp(ctx, d, func(cuts []cut, tail cut) cut { return coverSnapshot(cuts, tail, lack) })
}

// lacks returns the folder's disk, and what that lacks for a write once the folders of deleted volumes have made way.
func (k *Scheduler) lacks(size func(reserve.Disk) int64) (reserve.Disk, int64) {
	d := k.folderDisk()
	if d.Lacks(size(d)) > 0 {
		folder, _ := k.Store.(store.Folder) // no other store has a disk
		trash.Of(k.DataDir).MakeRoom(string(folder), func() int64 { return k.folderDisk().Lacks(size(d)) })
		d = k.folderDisk()
	}
	return d, d.Lacks(size(d))
}

// giveUp deletes what choose picks, and reports it.
func (k *Scheduler) giveUp(ctx context.Context, d reserve.Disk, choose func(cuts []cut, tail cut) cut) error {
	// Old backups make way for new ones, but do not pay back what a volume has taken of the reserve.
	if d.Lacks(0) > 0 && reserve.BackupsSpared(k.DataDir) {
		return nil
	}
	k.cutting.Lock()
	defer k.cutting.Unlock()
	catalog, spared, err := k.readSparing(ctx)
	if err != nil {
		return err
	}
	gone := choose(catalog.cutsSparing(k.Timeline, spared))
	if len(gone.names) == 0 {
		return nil
	}
	logrus.Warnf("Giving up the oldest %s of the backups in %s, to keep %s of their disk free for etcd; "+
		"`quorate etcd-snapshot ls` shows what is left", humanize.IBytes(uint64(gone.size)), k.Store.URL(""), humanize.IBytes(uint64(d.Reserve())))
	// Twice what is aimed at, so that the report does not come and go with each span.
	record := shortening{Time: time.Now(), Enough: 2*(d.Reserve()+k.snapshotRoom(d)) + gone.size}
	k.setShortened(record)
	defer k.rescan.Fire()
	if err := k.delete(ctx, gone.names...); err != nil {
		return err
	}
	// Written afterwards, as the disk may have been full. Without it the report only ends at a restart.
	_ = datadir.WriteJSON(k.shorteningFile(), record)
	return nil
}

func (k *Scheduler) setShortened(s shortening) {
	k.shortened.Set(s)
	k.update(func(status *Status) { status.Shortened = s.Time })
}

func (k *Scheduler) endShortening() {
	k.cutting.Lock()
	defer k.cutting.Unlock()
	if k.shortened.Get() != (shortening{}) && datadir.Remove(k.shorteningFile()) == nil {
		k.setShortened(shortening{})
	}
}
