package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	etcdmembership "go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const stagedPrefix = "etcd-next-"

// Scratch returns an empty folder beside the member's, for work that a crash may leave behind.
func (f Folder) Scratch() (path string, remove func(), err error) {
	path = filepath.Join(f.Workspace(), "etcd-tmp")
	if err := os.RemoveAll(path); err != nil {
		return "", nil, err
	}
	return path, func() { _ = os.RemoveAll(path) }, os.MkdirAll(path, 0o700)
}

// Salvage applies the member's whole log to a copy of its database in scratch,
// and returns that file and its revision. The member's own folder is only read.
//
// The log's tail counts too: a member learns that an entry is committed after
// the client does, so an entry not marked as committed may have been acknowledged.
func (f Folder) Salvage(ctx context.Context, scratch string) (database string, revision int64, err error) {
	if err := os.CopyFS(filepath.Join(scratch, "member"), os.DirFS(f.file("member"))); err != nil {
		return "", 0, fmt.Errorf("copy the member's data: %w; a reset needs free space for two more copies", err)
	}
	last, err := commitAll(filepath.Join(scratch, "member", "wal"))
	if err != nil {
		return "", 0, fmt.Errorf("read the member's log: %w", err)
	}
	// With no listeners and no certificates, it can reach no peer and no client can reach it.
	cfg := embed.NewConfig()
	cfg.Dir, cfg.ListenPeerUrls, cfg.ListenClientUrls = scratch, nil, nil
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.QuotaBackendBytes = -1
	e, err := embed.StartEtcd(cfg)
	if err != nil {
		return "", 0, fmt.Errorf("replay the member's log: %w", err)
	}
	m := &Member{embedded: e, server: e.Server, gate: newGate()}
	defer m.Close()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	for m.server.AppliedIndex() < last && !watched.Closed(m.Stopped()) {
		if !watched.Pause(ctx, 10*time.Millisecond, nil) {
			return "", 0, ctx.Err()
		}
	}
	switch self, listed := m.Listed().ByID(m.ID()); {
	case m.server.IsIDRemoved(uint64(m.ID())) || watched.Closed(m.Stopped()):
		return "", 0, ErrWasRemoved
	case !listed || self.Learner: // one that has not yet heard of its own joining is not listed
		return "", 0, ErrIsLearner
	}
	return filepath.Join(scratch, "member", "snap", "db"), m.server.KV().Rev(), nil
}

// ErrWasRemoved refuses a reset from a member that was removed.
var ErrWasRemoved = errors.New("this server's member was removed, so it lacks the writes made since; reset on a server that was a voter")

// ErrIsLearner refuses one from a learner.
var ErrIsLearner = errors.New("this server's member is a learner, which may lack acknowledged writes; reset on a server that was a voter")

// LogEnd returns the term and the index of the last entry in the log of a member that has stopped.
func (f Folder) LogEnd() (term, index uint64, err error) {
	from, err := lastSnapshot(f.file("member", "wal"))
	if err != nil {
		return 0, 0, err
	}
	return lastEntry(f.file("member", "wal"), from)
}

// commitAll marks every entry of a log as committed, and returns the last. That is zero if none
// follows the log's last snapshot: etcd's applied index then stays zero too, as only entries set it.
func commitAll(walDir string) (uint64, error) {
	from, err := lastSnapshot(walDir)
	if err != nil {
		return 0, err
	}
	if _, err := wal.Verify(zap.NewNop(), walDir, from); err != nil || !wal.Repair(zap.NewNop(), walDir) {
		return 0, errors.Join(err, io.ErrUnexpectedEOF)
	}
	log, err := wal.Open(zap.NewNop(), walDir, from)
	if err != nil {
		return 0, err
	}
	_, state, entries, err := log.ReadAll()
	var last uint64
	if err == nil && len(entries) > 0 {
		last = entries[len(entries)-1].GetIndex()
		state.Commit = &last
		err = errors.Join(log.Save(state, nil), log.Sync())
	}
	return last, errors.Join(err, log.Close())
}

// Staged is a cluster of one that is ready to take the member's place.
type Staged struct {
	Cluster quorum.ID
	Member  quorum.Member
	// Revision is where it starts.
	Revision int64
}

// Stage builds a cluster of one from a database at a revision. Its own revision
// is raised to the time in microseconds, which no client can have seen, and all
// before is marked as compacted, so that clients list again.
func (f Folder) Stage(database string, revision int64, node, peerURL string, now time.Time) (Staged, error) {
	name := NewName(node)
	urls, err := types.NewURLsMap(name + "=" + peerURL)
	if err != nil {
		return Staged{}, err
	}
	ids, err := etcdmembership.NewClusterFromURLsMap(zap.NewNop(), name, urls)
	if err != nil {
		return Staged{}, err
	}
	s := Staged{
		Cluster:  quorum.ID(ids.ID()),
		Member:   quorum.Member{ID: quorum.ID(ids.MemberIDs()[0]), Name: name, PeerURL: peerURL},
		Revision: max(now.UnixMicro(), revision+1),
	}
	dir := f.staged(s.Cluster)
	if err := snapshot.NewV3(logging.Zap("etcd")).Restore(snapshot.RestoreConfig{
		SnapshotPath: database, SkipHashCheck: true, OutputDataDir: dir,
		Name: name, PeerURLs: []string{peerURL}, InitialCluster: urls.String(), InitialClusterToken: name,
		RevisionBump: uint64(s.Revision - revision), MarkCompacted: true,
	}); err != nil {
		return s, fmt.Errorf("build the new member: %w", err)
	}
	if err := datadir.WriteFile(filepath.Join(dir, nameFile), []byte(name), 0o600); err != nil {
		return s, err
	}
	return s, syncTree(dir)
}

func syncTree(root string) error {
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), file.Close())
	})
}

func (f Folder) staged(cluster quorum.ID) string {
	return filepath.Join(f.Workspace(), stagedPrefix+cluster.String())
}

// Unstage puts the staged member of the server's cluster in place, if there is
// one, and discards any other. It finishes a reset that a crash interrupted.
func (f Folder) Unstage(cluster quorum.ID) (aside string, err error) {
	staged := f.staged(cluster)
	if datadir.Exists(filepath.Join(staged, memberDir)) {
		if aside, err = f.replaceWith(staged); err != nil {
			return "", err
		}
	}
	entries, err := os.ReadDir(f.Workspace())
	if errors.Is(err, fs.ErrNotExist) {
		return aside, nil
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), stagedPrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(f.Workspace(), e.Name())))
		}
	}
	return aside, err
}

// replaceWith moves the staged data in last, so that a rerun after a crash repeats every step.
func (f Folder) replaceWith(staged string) (aside string, err error) {
	name, err := os.ReadFile(filepath.Join(staged, nameFile))
	if err != nil {
		return "", err
	}
	if _, missing := os.Lstat(f.file(memberDir)); missing == nil {
		if err := f.MarkSuperseded(); err != nil {
			return "", err
		}
		if aside, err = f.MoveAside(time.Now()); err != nil {
			return "", err
		}
	}
	if err := f.clearLabels(); err != nil {
		return "", err
	}
	if err := cmp.Or(f.SetName(string(name)), f.mark(unservedMark)); err != nil {
		return "", err
	}
	return aside, datadir.Rename(filepath.Join(staged, memberDir), f.file(memberDir))
}
