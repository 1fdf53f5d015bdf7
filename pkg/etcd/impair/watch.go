package impair

import (
	"time"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/watched"
)

const syncInterval = time.Second

// WatchDisk times a small flush to the disk that holds dir, once a second, until stop closes.
// etcd's own figures would not do: they say nothing of a flush that never ends.
func WatchDisk(dir string, found *watched.Value[Disk], stop <-chan struct{}) error {
	file, err := datadir.NewScratch(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	block := make([]byte, 4096)
	for {
		found.Set(found.Get().beginSync(time.Now()))
		// Only the time counts here. A disk that fails writes stops etcd, which says why.
		_, _ = file.WriteAt(block, 0)
		_ = unix.Fdatasync(int(file.Fd()))
		disk := found.Get().endSync(time.Now())
		found.Set(disk)
		pause := syncInterval
		if disk.streak > 0 && disk.Slow(time.Now()) == 0 { // to settle the question soon
			pause /= 10
		}
		select {
		case <-stop:
			return nil
		case <-time.After(pause):
		}
	}
}
