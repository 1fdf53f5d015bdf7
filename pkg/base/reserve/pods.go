package reserve

import (
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
)

const (
	// snapshotCopies is the most copies of the database that taking a snapshot puts on the disk at once.
	snapshotCopies = 4
	// EvictionPercent is the free share of a disk at which the kubelet evicts Pods.
	EvictionPercent = 5
	// maxMargin is about what the fastest writer adds in a second.
	maxMargin = 2 << 30
)

// Room is a file system as those who write volumes to it see it, in bytes.
type Room struct {
	Free int64
	// MinFree is the free space below which backups are given up, or the kubelet evicts Pods.
	MinFree int64
	// Margin is the space above the floor in which a growing volume is found and stopped.
	Margin int64
}

// Short reports whether the margin has been reached.
func (r Room) Short() bool { return r.Free < r.MinFree+r.Margin }

// Wants returns how much more would have to be free for the disk to be well clear of the margin.
func (r Room) Wants() int64 { return max(0, r.MinFree+r.Margin+r.Margin/4-r.Free) }

// Room returns the room on etcd's disk.
func (d Disk) Room() Room {
	room := roomOf(d.Size, d.Free)
	room.MinFree = max(room.MinFree, d.Reserve()+d.Reserve()/4+snapshotCopies*d.Database)
	return room
}

// roomIn leaves out scratch files, which use the room that the floor keeps for them, and will soon be gone.
func (d Disk) roomIn(dir datadir.Dir) Room {
	if Borrowed(dir) {
		d.Free += snapshotCopies * d.Database
	}
	return d.Room()
}

func roomOf(size, free int64) Room {
	return Room{Free: free, MinFree: size * EvictionPercent / 100, Margin: min(maxMargin, size/10)}
}

// RoomAt returns the room on the file system of a folder, whether or not dir's member uses it. It is the zero value for a missing folder.
func RoomAt(dir datadir.Dir, path string) Room {
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil {
		return Room{}
	} else if d := Measure(dir, path); d.Size > 0 {
		return d.roomIn(dir)
	}
	block := uint64(fs.Frsize)
	return roomOf(int64(fs.Blocks*block), int64(fs.Bavail*block))
}
