package etcd

import (
	"errors"
	"expvar"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"go.etcd.io/raft/v3"
	"go.uber.org/zap/zapcore"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// MarkCorrupt records why the member's data must not run again. From then on Check fails for that cause.
func (f Folder) MarkCorrupt(cause string) error {
	return datadir.WriteFile(f.file(corruptMark), []byte(cause+"\n"), 0o600)
}

// IsMarkedCorrupt reports whether MarkCorrupt has been called for the member's data.
func (f Folder) IsMarkedCorrupt() bool { return datadir.Exists(f.file(corruptMark)) }

func (f Folder) checkMark() error {
	cause, err := os.ReadFile(f.file(corruptMark))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%w: %s (see %s)", ErrCorrupt, strings.TrimSpace(string(cause)), f.file(corruptMark))
}

// MarkAgreed notes that the member's contents were the same as a majority's at a time.
func (f Folder) MarkAgreed(at time.Time) error {
	return datadir.WriteFile(f.file(agreedFile), []byte(at.UTC().Format(time.RFC3339Nano)+"\n"), 0o600)
}

// Agreed returns the last such time. For a member that was never compared, that is when it was named.
func (f Folder) Agreed() time.Time {
	text, _ := os.ReadFile(f.file(agreedFile))
	at, err := time.Parse(time.RFC3339Nano, strings.TrimSpace(string(text)))
	if info, statErr := os.Stat(f.file(nameFile)); err != nil && statErr == nil {
		return info.ModTime()
	}
	return at
}

// markOnLostEntries is a hook for etcd's log. raft panics, in a goroutine of its own, when the leader knows that the
// member has acknowledged entries which it lacks. With the mark, the next start replaces the member and does not panic again.
func (f Folder) markOnLostEntries(entry zapcore.Entry) error {
	if entry.Level == zapcore.PanicLevel && strings.HasPrefix(entry.Message, "tocommit(") {
		return f.MarkCorrupt("its log lacks entries that it has acknowledged, as when a disk is put back to an older copy")
	}
	return nil
}

// Durable returns an index up to which the member's log is known to be on disk.
func (m *Member) Durable() uint64 { return m.durable.Load() }

// Acknowledged returns how far another member has acknowledged committed entries. Only the leader knows; for others it is zero.
func (m *Member) Acknowledged(id quorum.ID) uint64 {
	status := raftStatus()
	if quorum.ID(status.ID) != m.ID() || quorum.ID(m.stoodIn.Load()) == id {
		return 0
	}
	return min(status.Progress[uint64(id)].Match, status.GetCommit())
}

// Isolate keeps the member from voting and from serving, for as long as it runs.
func (m *Member) Isolate() {
	m.isolating.Lock()
	defer m.isolating.Unlock()
	m.isolated = true
	m.server.PauseSending()
	m.gate.turnAway(forever)
}

// raftStatus is the only way in which etcd shows raft's state. It is that of the member that was started last.
func raftStatus() raft.Status {
	status, _ := expvar.Get("raft.status").(expvar.Func).Value().(raft.Status)
	return status
}
