package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"

	"quorate.dev/quorate/pkg/base/idle"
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
	defer idle.Hurry(false)
	var trouble logging.Once
	for tick, last := 0, uint64(0); tick == 0 || m.pause(logInterval); tick++ {
		index, second := m.server.CommittedIndex(), tick%10 == 0
		if index == last && !second && !m.gate.throttle.own.Load() {
			continue
		}
		logged := Logged()
		window.Note(index, logged)
		m.gate.throttle.own.Store(hold.Overfull(databasesSending(), databasesSent(), logged, time.Now()))
		limits := window.Limits(configured, m.server.AppliedIndex())
		m.limitLog(limits)
		idle.Hurry(limits.CatchUp < min(configured.CatchUp, raftlog.CatchUpBytes/largeEntry))
		if m.server.AppliedIndex() >= index {
			last = index
		}
		if second {
			if err := m.folder.dropLogFiles(cmp.Or(maxFiles, math.MaxInt), m.forgotten.Load()); err != nil {
				trouble.Warnf("Cannot delete an old file of etcd's log: %v", err)
			}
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
