package trash

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/watched"
)

const (
	roomInterval   = 500 * time.Millisecond
	expiryInterval = 10 * time.Minute
)

// Tidy erases each folder when its time is up or its disk needs the room, until ctx ends. It needs no cluster.
// configured is the host's --default-local-storage-path, if it has one.
func (t Trash) Tidy(ctx context.Context, configured string) {
	var trouble logging.Once
	for next := (time.Time{}); watched.Pause(ctx, roomInterval, nil); {
		if now := time.Now(); now.After(next) {
			next = now.Add(expiryInterval)
			if err := errors.Join(t.Remember(configured), t.Expire(now)); err != nil {
				trouble.Warnf("Cannot erase the folders of deleted volumes: %v", err)
			}
		}
		for _, root := range t.Roots() {
			t.MakeRoom(root, func() int64 {
				if lacksInodes(root) {
					return 1 // one entry at a time
				}
				return reserve.RoomAt(t.dir, root).Wants()
			})
		}
	}
}

func lacksInodes(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Ffree < fs.Files/100*reserve.EvictionPercent
}

// Expire erases the folders whose time is up, and what a crash has left of others.
func (t Trash) Expire(now time.Time) (err error) {
	erasing.Lock()
	defer erasing.Unlock()
	for _, e := range t.List() {
		if now.After(e.Expires()) {
			err = errors.Join(err, erase(e, "its time is up"))
		}
	}
	for _, root := range t.Roots() {
		err = errors.Join(err, clearAway(root))
	}
	return err
}

// Purge erases an entry. One that is missing is no error.
func (t Trash) Purge(id string) error {
	erasing.Lock()
	defer erasing.Unlock()
	for _, e := range t.List() {
		if e.ID == id {
			return erase(e, "it was purged")
		}
	}
	return nil
}

// MakeRoom erases the oldest folders on the disk of path, until they have freed as many bytes as that lacks, or none is left.
func (t Trash) MakeRoom(path string, lacks func() int64) {
	erasing.Lock()
	defer erasing.Unlock()
	// It is asked once, as some file systems take a while to show what has been freed.
	lack := lacks()
	if lack == 0 {
		return
	}
	for _, e := range t.List() {
		if lack <= 0 || !reserve.SameDevice(e.root, path) {
			continue
		}
		if err := erase(e, "its disk needs the room"); err != nil {
			logrus.Warnf("Cannot erase %s: %v", e.path(), err)
		} else {
			lack -= e.Size
		}
	}
}

// erase first makes the entry not count, so that a folder is never restored with part of its files.
func erase(e Entry, why string) error {
	moving.Lock()
	restored := !datadir.Exists(e.path(filesFolder))
	err := datadir.Remove(e.path(entryFile))
	moving.Unlock()
	if err != nil || restored {
		return err
	}
	logrus.Infof("Erasing the files of the deleted volume %s, as %s", e.Volume, why)
	return os.RemoveAll(e.path())
}

func clearAway(root string) (err error) {
	var leftovers []string
	moving.Lock()
	folders, _ := os.ReadDir(filepath.Join(root, name))
	for _, folder := range folders {
		if e := (Entry{ID: folder.Name(), root: root}); !datadir.Exists(e.path(entryFile)) || !datadir.Exists(e.path(filesFolder)) {
			leftovers = append(leftovers, e.path())
		}
	}
	moving.Unlock()
	for _, path := range leftovers {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}
