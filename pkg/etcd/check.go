package etcd

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
)

// CheckCommand is the hidden command under which the binary runs VerifyHere, and prints the index.
const CheckCommand = "etcd-check"

// ExitCorrupt is that command's status for a corrupt member. It is also Go's for a crash.
const ExitCorrupt = 2

// ErrCorrupt means that a member's log or database is damaged, or is marked as not to be trusted.
var ErrCorrupt = errors.New("corrupt")

// Verify reads the member's log and database through, changes neither, and returns the
// index of the log's last entry. It runs in a child, because a damaged database can
// crash its reader in ways that no recover catches.
func (f Folder) Verify(ctx context.Context) (uint64, error) {
	if err := f.checkMark(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	var stderr strings.Builder
	child := exec.CommandContext(ctx, "/proc/self/exe", CheckCommand, string(f.Dir))
	child.Stderr = &stderr
	end, err := child.Output()
	cause, _, _ := strings.Cut(strings.TrimPrefix(stderr.String(), "quorate: "), "\n")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == ExitCorrupt && blamesData(stderr.String()) {
		return 0, fmt.Errorf("%w: %s", ErrCorrupt, strings.TrimPrefix(cause, ErrCorrupt.Error()+": "))
	} else if err != nil {
		return 0, fmt.Errorf("cannot check the member's data in %s: %s (%w)", f.Etcd(), cause, err)
	}
	return strconv.ParseUint(strings.TrimSpace(string(end)), 10, 64)
}

// hostTrouble finds how Go reports a crash that the host caused: no memory, threads or files, or a signal.
var hostTrouble = regexp.MustCompile(`out of memory|cannot allocate memory|too many open files|netpollinit|eventfd failed|` +
	`failed to create new OS thread|resource temporarily unavailable|(?m:^SIG(QUIT|ABRT):)`)

// blamesData reports whether the output of a child that ended with ExitCorrupt shows damage:
// its own verdict, or a crash inside etcd's readers that the host did not cause.
func blamesData(output string) bool {
	if strings.Contains(output, "quorate: "+ErrCorrupt.Error()+": ") {
		return true
	}
	return strings.Contains(output, "go.etcd.io/") && !hostTrouble.MatchString(output)
}

// VerifyHere is Verify in this process.
func (f Folder) VerifyHere() (uint64, error) {
	end, err := f.check()
	// Being denied, locked out, or short of memory or files says nothing about the data.
	if limited.Exhausted(err) {
		return 0, fmt.Errorf("%w; give the server more memory or a higher limit on open files", err)
	}
	if err == nil || errors.Is(err, os.ErrPermission) || errors.Is(err, bolterrors.ErrTimeout) {
		return end, err
	}
	return 0, fmt.Errorf("%w: %w", ErrCorrupt, err)
}

func (f Folder) check() (end uint64, err error) {
	snapshot, err := lastSnapshot(f.file("member", "wal"))
	if err != nil {
		return 0, fmt.Errorf("the log: %w", err)
	}
	_, last, err := lastEntry(f.file("member", "wal"), snapshot)
	if err != nil {
		return 0, fmt.Errorf("the log: %w", err)
	}
	applied, err := checkDatabase(f.file("member", "snap", "db"))
	received := datadir.Exists(f.file("member", "snap", fmt.Sprintf("%016x.snap.db", snapshot.GetIndex())))
	switch {
	case err != nil:
		return 0, fmt.Errorf("the database: %w", err)
	case applied > last:
		return 0, fmt.Errorf("the log ends at entry %d, before the database's %d", last, applied)
	case applied < snapshot.GetIndex() && !received:
		return 0, fmt.Errorf("the database ends at entry %d, before the log begins at %d", applied, snapshot.GetIndex())
	}
	return last, nil
}

func lastSnapshot(walDir string) (*walpb.Snapshot, error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), walDir)
	if err != nil {
		return nil, err
	}
	if len(snapshots) == 0 {
		return nil, errors.New("it has no beginning")
	}
	return snapshots[len(snapshots)-1], nil
}

// lastEntry reads the log. Like etcd, it accepts a last record that a crash cut short.
func lastEntry(walDir string, from *walpb.Snapshot) (term, index uint64, err error) {
	log, err := wal.OpenForRead(zap.NewNop(), walDir, from)
	if err != nil {
		return 0, 0, err
	}
	defer func() { _ = log.Close() }()
	_, _, entries, err := log.ReadAll()
	if len(entries) == 0 {
		return from.GetTerm(), from.GetIndex(), err
	}
	last := entries[len(entries)-1]
	return last.GetTerm(), last.GetIndex(), err
}

// checkDatabase returns the last entry that the database has applied.
func checkDatabase(path string) (applied uint64, err error) {
	if info, err := os.Stat(path); errors.Is(err, os.ErrNotExist) || (err == nil && info.Size() == 0) {
		return 0, nil // etcd fills it from the log, if that goes back far enough
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: 5 * time.Second})
	if err != nil {
		return 0, err
	}
	defer func() { _ = db.Close() }()
	err = db.View(func(tx *bolt.Tx) (first error) {
		for err := range tx.Check() {
			if first == nil {
				first = err
			}
		}
		if meta := tx.Bucket(schema.Meta.Name()); meta != nil && len(meta.Get(schema.MetaConsistentIndexKeyName)) == 8 {
			applied = binary.BigEndian.Uint64(meta.Get(schema.MetaConsistentIndexKeyName))
		}
		keys := tx.Bucket(schema.Key.Name())
		if first != nil || keys == nil {
			return first
		}
		var kv mvccpb.KeyValue
		return keys.ForEach(func(_, value []byte) error { return proto.Unmarshal(value, &kv) })
	})
	return applied, err
}
