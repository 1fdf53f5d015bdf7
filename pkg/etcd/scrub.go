package etcd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"quorate.dev/quorate/pkg/etcd/internal/raftlog"
)

// Residue says where a member still has values that had been replaced by some revision.
type Residue string

// The places, in the order in which they are cleared.
const (
	// InHistory lasts until a compaction has finished.
	InHistory Residue = "History"
	// InFreePages lasts until the database is defragmented.
	InFreePages Residue = "FreePages"
	// InLog lasts until later entries have filled the log's file, and pushed those values out of memory.
	InLog Residue = "Log"
	// Nowhere is a member that has none.
	Nowhere Residue = "Nowhere"
)

// purge is a database, and the revision up to which its history has been deleted.
type purge struct {
	db       backend.Backend
	revision int64
}

func (m *Member) purged() (p purge, err error) {
	defer func() {
		if r := recover(); r != nil { // etcd panics over a database that has been closed
			err = fmt.Errorf("cannot read the member's database: %v", r)
		}
	}()
	p.db = m.server.Backend()
	tx := p.db.ReadTx()
	tx.RLock()
	defer tx.RUnlock()
	p.revision, _ = mvcc.UnsafeReadFinishedCompact(tx)
	return p, nil
}

// scrubbing is where the log stood when the member was first asked about a revision that it had reached.
type scrubbing struct {
	sync.Mutex
	revision      int64
	index, logged uint64
}

// Scrub says where the member still has values that had been replaced by a revision, and has the log's
// files with such values deleted once etcd can spare them. After a restart it errs towards more work.
func (m *Member) Scrub(ctx context.Context, revision int64) (Residue, error) {
	if err := m.CatchUp(ctx); err != nil {
		return "", err
	}
	now, err := m.purged()
	if err != nil || now.revision < revision {
		return InHistory, err
	}
	s := &m.scrubbing
	s.Lock()
	defer s.Unlock()
	if s.revision < revision {
		s.revision, s.index, s.logged = revision, m.server.CommittedIndex(), Logged()
		m.forgotten.Store(s.index + 1)
	}
	// A database from the leader comes with the leader's free pages.
	if last := m.defragmented.Get(); last.db != now.db || last.revision < revision {
		return InFreePages, nil
	}
	// What is in memory would be sent to the next learner.
	if files := m.folder.logFiles(); len(files) == 0 || files[0].first <= s.index || Logged()-s.logged < raftlog.CatchUpBytes+2*raftlog.SnapshotBytes {
		return InLog, nil
	}
	return Nowhere, m.folder.dropTornLogFiles()
}

// dropTornLogFiles deletes the copies that etcd makes of a log file before it cuts off a torn last record.
func (f Folder) dropTornLogFiles() error {
	entries, err := os.ReadDir(f.file(memberDir, "wal"))
	for _, e := range entries {
		if err == nil && filepath.Ext(e.Name()) == ".broken" {
			err = os.Remove(f.file(memberDir, "wal", e.Name()))
		}
	}
	return err
}
