package impair

import (
	"time"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/watched"
)

const syncInterval = time.Second

// WatchDisk asks once a second, until stop closes, whether the disk that holds dir is suspect. If so, and for as long as
// it is slow, it times a small flush of its own. One each second regardless would write a third of a GiB a day.
func WatchDisk(dir string, found *watched.Value[Disk], suspect func() bool, stop <-chan struct{}) error {
	file, err := datadir.NewScratch(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	block := make([]byte, 4096)
	for {
		disk := found.Get()
		if disk.streak > 0 || disk.Slow(time.Now()) > 0 || suspect() {
			found.Set(disk.beginSync(time.Now()))
			// Only the time counts here. A disk that fails writes stops etcd, which says why.
			_, _ = file.WriteAt(block, 0)
			_ = unix.Fdatasync(int(file.Fd()))
			disk = found.Get().endSync(time.Now())
			found.Set(disk)
		}
		pause := watched.Beat(syncInterval)
		if disk.streak > 0 && disk.Slow(time.Now()) == 0 { // to settle the question soon
			pause = syncInterval / 10
		}
		select {
		case <-stop:
			return nil
		case <-time.After(pause):
		}
	}
}
