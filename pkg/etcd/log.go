package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/etcd/internal/raftlog"
)

const (
	logInterval = 100 * time.Millisecond
	largeEntry  = 64 << 10
)

// boundLog keeps the raft log within bounds in bytes, and deletes all but maxFiles of its files, until the member stops.
// etcd must have its log open for as long as this runs: only its locks tell which files it needs.
func (m *Member) boundLog(configured raftlog.Limits, maxFiles int) {
	var window raftlog.Window
	if files := m.folder.logFiles(); len(files) > 0 {
		window.Unread = files[len(files)-1].first
	}
	hold := raftlog.Hold{Sent: databasesSent()}
	var collector garbageCollector
	defer collector.hurry(false)
	var trouble logging.Once
	ticker := time.NewTicker(logInterval)
	defer ticker.Stop()
	for tick := 0; ; tick++ {
		index, logged := m.server.CommittedIndex(), Logged()
		window.Note(index, logged)
		m.gate.throttle.own.Store(hold.Overfull(databasesSending(), databasesSent(), logged, time.Now()))
		limits := window.Limits(configured, m.server.AppliedIndex())
		m.limitLog(limits)
		collector.hurry(limits.CatchUp < min(configured.CatchUp, raftlog.CatchUpBytes/largeEntry))
		if tick%10 == 0 {
			if err := m.folder.dropLogFiles(cmp.Or(maxFiles, math.MaxInt), m.forgotten.Load()); err != nil {
				trouble.Warnf("Cannot delete an old file of etcd's log: %v", err)
			}
		}
		select {
		case <-ticker.C:
		case <-m.Stopped():
			return
		}
	}
}

// limitLog changes two settings that etcd reads after every apply, without a lock. It offers no call that runs
// in that goroutine. Go guarantees that the read of a word sees a value that was written, and any of these is safe.
//
//go:norace
func (m *Member) limitLog(limits raftlog.Limits) {
	m.server.Cfg.SnapshotCount, m.server.Cfg.SnapshotCatchUpEntries = limits.Snapshot, limits.CatchUp
}

// garbageCollector sets Go's, unless the operator has.
type garbageCollector struct{ hurried bool }

// hurry is for a heap that is mostly large entries. Go would let it double, though they cost next to nothing to scan.
func (c *garbageCollector) hurry(hurry bool) {
	if hurry == c.hurried || os.Getenv("GOGC") != "" {
		return
	}
	percent := 100
	if c.hurried = hurry; hurry {
		percent = 25
	}
	debug.SetGCPercent(percent)
}

// A logFile is one file of the write-ahead log, with the index of its first entry.
type logFile struct {
	path  string
	first uint64
}

// logFiles lists them, the oldest first.
func (f Folder) logFiles() (files []logFile) {
	entries, _ := os.ReadDir(f.file(memberDir, "wal"))
	for _, e := range entries {
		var sequence, first uint64
		if _, err := fmt.Sscanf(e.Name(), "%016x-%016x.wal", &sequence, &first); err == nil && filepath.Ext(e.Name()) == ".wal" {
			files = append(files, logFile{f.file(memberDir, "wal", e.Name()), first})
		}
	}
	return files
}

// dropLogFiles deletes the files beyond the newest keep, and those that begin before an entry, unless etcd needs them.
// etcd would do the former only every 30 s, in which a client can write gigabytes.
func (f Folder) dropLogFiles(keep int, before uint64) error {
	files := f.logFiles()
	for ; len(files) > keep || (len(files) > 1 && files[0].first < before); files = files[1:] {
		lock, err := fileutil.TryLockFile(files[0].path, os.O_WRONLY, fileutil.PrivateFileMode)
		if errors.Is(err, fileutil.ErrLocked) {
			return nil
		} else if err != nil {
			return err
		}
		if err := errors.Join(os.Remove(files[0].path), lock.Close()); err != nil {
			return err
		}
	}
	return nil
}
