package etcd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/base/datadir"
)

// The entries of the member's folder.
const (
	memberDir     = "member"
	nameFile      = "name"
	tombstoneMark = "tombstone"
	// unservedMark is there until the member first votes. Data without it counts as having served.
	unservedMark = "unserved"
	// supersededMark is on the data of a cluster that a reset or restore has replaced.
	supersededMark = "superseded"
	// corruptMark says, for people, why the data may not run again. agreedFile holds when it was last found sound.
	corruptMark = "corrupt"
	agreedFile  = "agreed"
	// ownFile holds the DatabaseID of the last database that was not another member's copy.
	ownFile = "own"
	// pairingFile says which witness the member and the other of two voters have agreed on.
	pairingFile = "pairing.json"
)

// Folder is the member's folder, server/db/etcd: its log, its database and its name.
type Folder struct{ datadir.Dir }

// NewName returns a member name for a Node that no member has had before.
func NewName(node string) string { return node + "-" + datadir.RandomHex(4) }

func (f Folder) file(elem ...string) string {
	return filepath.Join(append([]string{f.Etcd()}, elem...)...)
}

// HasLog reports whether the folder holds a member's raft log.
func (f Folder) HasLog() bool {
	entries, err := os.ReadDir(f.file(memberDir, "wal"))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.HasSuffix(e.Name(), ".wal") })
}

// HasData reports whether a member has left anything in the folder.
func (f Folder) HasData() bool { return datadir.Exists(f.file(memberDir)) }

// Name returns the member's name, or "" if none is written.
func (f Folder) Name() (string, error) {
	data, err := os.ReadFile(f.file(nameFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

// SetName records the member's name.
func (f Folder) SetName(name string) error {
	return datadir.WriteFile(f.file(nameFile), []byte(name), 0o600)
}

// Tombstone is the file that marks the member as removed.
func (f Folder) Tombstone() string { return f.file(tombstoneMark) }

// HasTombstone reports whether the member is marked as removed.
func (f Folder) HasTombstone() bool { return datadir.Exists(f.Tombstone()) }

// MarkRemoved marks the member as removed.
func (f Folder) MarkRemoved() error { return datadir.WriteFile(f.Tombstone(), nil, 0o600) }

// received returns the bytes in the folder into which a leader's database arrives.
func (f Folder) received() (n uint64) {
	entries, _ := os.ReadDir(f.file(memberDir, "snap"))
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			n += uint64(info.Size())
		}
	}
	return n
}

// ClearRemoved takes the mark off a member that turns out not to have been removed.
func (f Folder) ClearRemoved() error { return datadir.Remove(f.Tombstone()) }

// Pairing is the file that holds the member's last pairing.
func (f Folder) Pairing() string { return f.file(pairingFile) }
