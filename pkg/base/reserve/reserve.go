// Package reserve says how much of a file system must stay free for etcd, which dies when a write fails.
package reserve

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
)

// growth is room for etcd's log, which comes in files of 64 MB, and for its database to grow.
const growth = 1 << 30

// ReplayCopies is how many copies of the database it takes to rebuild one from backups.
const ReplayCopies = 3

// ErrNoRoom marks a write that was not made because it would have cut into the reserve.
var ErrNoRoom = errors.New("no room beside etcd")

// A Disk is a file system at one moment, in bytes. It is the zero value if etcd does not use it.
type Disk struct {
	Size, Free int64
	// Database is what etcd's file takes up.
	Database int64
}

// Reserve returns what must stay free: room to grow, and for a second copy of
// the database, which etcd makes to defragment it or to receive a leader's.
func (d Disk) Reserve() int64 { return d.Database + min(growth, d.Size/4) }

// Lacks returns how much more would have to be free to write size bytes and keep the reserve.
func (d Disk) Lacks(size int64) int64 {
	if d.Size == 0 {
		return 0
	}
	return max(0, d.Reserve()+size-d.Free)
}

// DatabaseFile returns the path of the database of dir's member.
func DatabaseFile(dir datadir.Dir) string { return filepath.Join(dir.Etcd(), "member", "snap", "db") }

// Measure returns the file system that holds, or would hold, the folder at path.
// It follows links and mounts, for that folder and for those of dir's member.
func Measure(dir datadir.Dir, path string) Disk {
	if dir == "" {
		return Disk{}
	}
	var file unix.Stat_t
	if unix.Stat(DatabaseFile(dir), &file) != nil { // no member, so nothing to keep free
		return Disk{}
	}
	database := min(file.Size, file.Blocks*512) // it ends in a hole of up to 16 MiB
	for !datadir.Exists(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	var fs unix.Statfs_t
	for _, folder := range []string{"snap", "wal"} {
		if SameDevice(path, filepath.Join(dir.Etcd(), "member", folder)) && unix.Statfs(path, &fs) == nil {
			block := uint64(fs.Frsize)
			return Disk{Size: int64(fs.Blocks * block), Free: int64(fs.Bavail * block), Database: database}
		}
	}
	return Disk{}
}

// SameDevice reports whether two paths exist on one file system.
func SameDevice(a, b string) bool {
	var one, other unix.Stat_t
	return unix.Stat(a, &one) == nil && unix.Stat(b, &other) == nil && one.Dev == other.Dev
}

// Check refuses to let size bytes be written in the folder at path, if they would cut into the reserve.
func Check(dir datadir.Dir, path string, size int64) error {
	return Measure(dir, path).check(path, size)
}

// CheckCopies is Check for so many copies of the database.
func CheckCopies(dir datadir.Dir, path string, copies int64) error {
	d := Measure(dir, path)
	return d.check(path, copies*d.Database)
}

// check keeps the free space out of its error, which a retry loop would otherwise log again and again.
func (d Disk) check(path string, size int64) error {
	if d.Lacks(size) == 0 {
		return nil
	}
	return fmt.Errorf("%w: the disk of %s must keep %s free for it; free some space, or enlarge the disk",
		ErrNoRoom, path, humanize.IBytes(uint64(d.Reserve())))
}
