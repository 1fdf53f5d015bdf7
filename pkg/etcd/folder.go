package etcd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/datadir"
)

const (
	asidePrefix = "etcd-backup-"
	asideKept   = 3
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
	entries, err := os.ReadDir(f.file("member", "wal"))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.HasSuffix(e.Name(), ".wal") })
}

// HasData reports whether a member has left anything in the folder.
func (f Folder) HasData() bool { return datadir.Exists(f.file("member")) }

// Name returns the member's name, or "" if none is written.
func (f Folder) Name() (string, error) {
	data, err := os.ReadFile(f.file("name"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

// SetName records the member's name.
func (f Folder) SetName(name string) error {
	return datadir.WriteFile(f.file("name"), []byte(name), 0o600)
}

// Tombstone is the file that marks the member as removed.
func (f Folder) Tombstone() string { return f.file("tombstone") }

// HasTombstone reports whether the member is marked as removed.
func (f Folder) HasTombstone() bool { return datadir.Exists(f.Tombstone()) }

// Bury marks the member as removed.
func (f Folder) Bury() error { return datadir.WriteFile(f.Tombstone(), nil, 0o600) }

// MoveAside renames the folder and returns its new path. The newest three such folders stay.
func (f Folder) MoveAside(now time.Time) (string, error) {
	stamps, err := f.asideStamps()
	if err != nil {
		return "", err
	}
	// Newer than all the others whatever the clock says, so that it is never the one pruned.
	stamp := now.Unix()
	if len(stamps) > 0 {
		stamp = max(stamp, stamps[len(stamps)-1]+1)
	}
	if err := datadir.Rename(f.Etcd(), f.aside(stamp)); err != nil {
		return "", fmt.Errorf("move the old member's data aside: %w", err)
	}
	for _, old := range stamps[:max(0, len(stamps)+1-asideKept)] {
		if err := os.RemoveAll(f.aside(old)); err != nil {
			return "", err
		}
	}
	return f.aside(stamp), nil
}

func (f Folder) aside(stamp int64) string {
	return filepath.Join(f.DB(), asidePrefix+strconv.FormatInt(stamp, 10))
}

func (f Folder) asideStamps() ([]int64, error) {
	entries, err := os.ReadDir(f.DB())
	var stamps []int64
	for _, e := range entries {
		if rest, ok := strings.CutPrefix(e.Name(), asidePrefix); ok {
			if stamp, err := strconv.ParseInt(rest, 10, 64); err == nil {
				stamps = append(stamps, stamp)
			}
		}
	}
	slices.Sort(stamps)
	return stamps, err
}

// received returns the bytes in the folder into which a leader's database arrives.
func (f Folder) received() (n uint64) {
	entries, _ := os.ReadDir(f.file("member", "snap"))
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			n += uint64(info.Size())
		}
	}
	return n
}

// Unbury takes the mark off a member that turns out not to have been removed.
func (f Folder) Unbury() error { return datadir.Remove(f.Tombstone()) }
