package diskguard

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/reserve"
)

const (
	maxBallast                  = 256 << 20
	ballastParts, yieldInterval = 8, 2 * time.Second
	// databaseAhead is far more than etcd's database grows by while a Pod is being stopped. etcd allocates its log ahead by itself.
	databaseAhead = 32 << 20
)

// A ballast is room that is set aside for etcd, in case a Pod takes all the rest before it can be stopped, as one call of
// fallocate does. It is allocated and never written, so it wears no disk. A file system that cannot allocate does without.
type ballast struct {
	// file is given up once that Pod has been stopped. It has no name, so it also goes with the process.
	file  *os.File
	taken bool
	// left is the size of file, and yielded when that last shrank.
	left    int64
	yielded time.Time
	// database is etcd's file as it was when room was last allocated past its end, to last until then.
	database os.FileInfo
}

// take allocates what is missing, if the disk can well spare it. folder is any on that disk.
func (b *ballast) take(dir datadir.Dir, folder string, room reserve.Room) {
	if now, err := os.Stat(reserve.DatabaseFile(dir)); err == nil && room.Free > 4*databaseAhead &&
		(b.database == nil || !os.SameFile(now, b.database) || now.Size() != b.database.Size()) {
		b.database = now
		if file, err := os.OpenFile(reserve.DatabaseFile(dir), os.O_WRONLY, 0); err == nil {
			_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, now.Size()+databaseAhead)
			_ = file.Close()
		}
	}
	size := ballastSize(room)
	if room.Free -= size + databaseAhead; b.taken || room.Wants() > 0 {
		return
	}
	b.release()
	b.taken = true
	if file, err := os.OpenFile(filepath.Dir(folder), os.O_WRONLY|unix.O_TMPFILE, 0o600); err == nil {
		b.file, b.left = file, size
		_ = unix.Fallocate(int(file.Fd()), 0, 0, size)
	}
}

func ballastSize(room reserve.Room) int64 { return min(maxBallast, room.Margin/2) }

// yield gives up a part, so that a container which the kubelet starts once more cannot take the whole.
func (b *ballast) yield(room reserve.Room) {
	if b.left > 0 && time.Since(b.yielded) >= yieldInterval {
		b.left, b.yielded, b.taken = max(0, b.left-ballastSize(room)/ballastParts), time.Now(), false
		_ = b.file.Truncate(b.left)
	}
}

func (b *ballast) release() {
	if b.file != nil {
		_ = b.file.Close()
	}
	b.file, b.left, b.taken = nil, 0, false
}
