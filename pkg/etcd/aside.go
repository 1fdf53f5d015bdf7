package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/etcd/aside"
)

const asidePrefix = "etcd-backup-"

// labels are the small files that describe a member's data.
var labels = []string{nameFile, tombstoneMark, unservedMark, supersededMark, corruptMark, agreedFile, ownFile, pairingFile}

// Workspace is the folder for staged, scratch and former data, on the disk that holds the member's.
// It is server/db, or the member's own folder if that is a mount point or a link.
func (f Folder) Workspace() string {
	info, err := os.Lstat(f.Etcd())
	if err != nil {
		return f.DB()
	}
	if mounted, _ := mountinfo.Mounted(f.Etcd()); mounted || info.Mode().Type() == fs.ModeSymlink {
		return f.Etcd()
	}
	return f.DB()
}

// MarkServed notes that the member is a voter.
func (f Folder) MarkServed() error { return datadir.Remove(f.file(unservedMark)) }

// MarkSuperseded notes that a reset or restore has replaced the member's cluster.
func (f Folder) MarkSuperseded() error { return f.mark(supersededMark) }

func (f Folder) mark(name string) error { return datadir.WriteFile(f.file(name), nil, 0o600) }

// clearLabels removes all that described a member whose data is gone.
func (f Folder) clearLabels() (err error) {
	for _, name := range labels {
		err = errors.Join(err, os.RemoveAll(f.file(name)))
	}
	return err
}

// MoveAside moves the member's data to a new folder on the same disk, and returns its path.
// It then deletes the older such folders that have expired.
func (f Folder) MoveAside(now time.Time) (string, error) {
	older, err := f.asides()
	if err != nil {
		return "", err
	}
	stamp := aside.NextStamp(older, now)
	path := f.asidePath(stamp)
	if err := f.moveTo(path); err != nil {
		return "", fmt.Errorf("move the old member's data aside: %w", err)
	}
	for _, old := range aside.Expired(append(older, aside.Folder{Stamp: stamp, Kind: kindOf(path)}), now) {
		if err := os.RemoveAll(f.asidePath(old.Stamp)); err != nil {
			return "", err
		}
	}
	return path, nil
}

func (f Folder) moveTo(path string) error {
	if f.Workspace() != f.Etcd() {
		return datadir.Rename(f.Etcd(), path)
	}
	// The folder itself cannot move. The labels are copied first, so that a crash never parts them from the data.
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	for _, name := range labels {
		if data, err := os.ReadFile(f.file(name)); err == nil {
			if err := datadir.WriteFile(filepath.Join(path, name), data, 0o600); err != nil {
				return err
			}
		}
	}
	if err := datadir.Rename(f.file(memberDir), filepath.Join(path, memberDir)); err != nil {
		return err
	}
	return f.clearLabels()
}

func (f Folder) asidePath(stamp int64) string {
	return filepath.Join(f.Workspace(), asidePrefix+strconv.FormatInt(stamp, 10))
}

func (f Folder) asides() (all []aside.Folder, err error) {
	entries, err := os.ReadDir(f.Workspace())
	for _, e := range entries {
		digits, ours := strings.CutPrefix(e.Name(), asidePrefix)
		if stamp, err := strconv.ParseInt(digits, 10, 64); ours && err == nil {
			all = append(all, aside.Folder{Stamp: stamp, Kind: kindOf(f.asidePath(stamp))})
		}
	}
	slices.SortFunc(all, func(a, b aside.Folder) int { return cmp.Compare(a.Stamp, b.Stamp) })
	return all, err
}

func kindOf(path string) aside.Kind {
	has := func(name string) bool { return datadir.Exists(filepath.Join(path, name)) }
	return aside.KindOf(has(unservedMark) || !has(memberDir), has(supersededMark))
}
