// Package trash keeps the folders of deleted local volumes for a while, so that a deletion can be undone.
//
// Each root for volumes has its own, as a folder gets there by one rename:
//
//	ROOT/.deleted/ID/entry.json
//	ROOT/.deleted/ID/files/
//
// An entry counts while it has both. One that lacks either was cut off by a crash or is being erased, and is cleared away.
package trash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/datadir"
)

const (
	// Retention is how long a folder is kept, unless its disk needs the room.
	Retention = 7 * 24 * time.Hour

	name, entryFile, filesFolder = ".deleted", "entry.json", "files"
	format                       = 1
)

// ErrGone says that a volume's folder is neither in the trash nor in its place.
var ErrGone = errors.New("the folder is gone")

// moving is held while an entry is made or unmade, and erasing until the room of one is free. One process has a data dir.
var moving, erasing sync.Mutex

// An Entry is a deleted volume's folder.
type Entry struct {
	ID     string `json:"id"`
	Volume string `json:"volume"`
	// Claim is NAMESPACE/NAME. A server of v0.1 does not tell it.
	Claim   string    `json:"claim,omitempty"`
	Deleted time.Time `json:"deleted"`
	// Size is the room that its files take up, in bytes.
	Size int64 `json:"size"`

	root string
}

type stored struct {
	Version int `json:"version"`
	Entry
}

// Expires returns when the folder is erased at the latest.
func (e Entry) Expires() time.Time { return e.Deleted.Add(Retention) }

func (e Entry) path(elem ...string) string {
	return filepath.Join(append([]string{e.root, name, e.ID}, elem...)...)
}

// Holds reports whether a path is, or leads into, the trash of some root.
func Holds(path string) bool { return slices.Contains(strings.Split(path, "/"), name) }

// A Trash is that of one host.
type Trash struct{ dir datadir.Dir }

// Of returns the Trash of the host with that data dir.
func Of(dir datadir.Dir) Trash { return Trash{dir} }

// List returns the entries, oldest first.
func (t Trash) List() (entries []Entry) {
	for _, root := range t.Roots() {
		entries = append(entries, list(root)...)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.Deleted.Compare(b.Deleted), cmp.Compare(a.ID, b.ID)) })
	return entries
}

// list leaves out what it cannot read, such as a later release's entry. That is never erased.
func list(root string) (entries []Entry) {
	folders, _ := os.ReadDir(filepath.Join(root, name))
	for _, folder := range folders {
		s, err := datadir.ReadJSON[stored](filepath.Join(root, name, folder.Name(), entryFile))
		if s.ID, s.root = folder.Name(), root; err == nil && s.Version == format && datadir.Exists(s.path(filesFolder)) {
			entries = append(entries, s.Entry)
		}
	}
	return entries
}

// Put moves the folder at path, which is relative to root, into the trash. One that is missing is no error.
func (t Trash) Put(ctx context.Context, root, path, volume, claim string) error {
	folders, err := os.OpenRoot(root)
	if err != nil {
		return ignoreMissing(err)
	}
	defer func() { _ = folders.Close() }()
	if _, err := folders.Lstat(path); err != nil {
		return ignoreMissing(err)
	}
	e := Entry{ID: datadir.RandomHex(8), Volume: volume, Claim: claim, Deleted: time.Now().UTC(), root: root}
	if e.Size, err = Size(ctx, filepath.Join(root, path)); err != nil {
		return err
	}
	switch err := t.put(folders, path, e); {
	case err == nil:
		logrus.Infof("Volume %s was deleted; its files stay in %s until %s, unless the disk needs the room", volume, e.path(filesFolder), e.Expires().Format(time.RFC3339))
		return nil
	case isFull(err) && isFull(probe(root)): // it may have been the data dir's disk that was full
		logrus.Warnf("Erasing %s, the folder of volume %s, as its disk is too full to keep it", filepath.Join(root, path), volume)
		return folders.RemoveAll(path)
	case errors.Is(err, syscall.EXDEV), errors.Is(err, syscall.EBUSY):
		return fmt.Errorf("%s is not on the file system of %s, so it stays; delete the folder and the volume yourself", filepath.Join(root, path), root)
	default:
		return err
	}
}

func (t Trash) put(folders *os.Root, path string, e Entry) error {
	if err := t.Remember(e.root); err != nil {
		return err
	}
	moving.Lock()
	defer moving.Unlock()
	if err := os.MkdirAll(e.path(), 0o700); err != nil {
		return err
	}
	err := errors.Join(datadir.WriteJSON(e.path(entryFile), stored{format, e}), syncFolders(e.root, filepath.Dir(e.path())))
	if err == nil {
		err = folders.Rename(path, filepath.Join(name, e.ID, filesFolder))
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(e.path()))
	}
	return syncFolders(e.path(), filepath.Dir(filepath.Join(e.root, path)))
}

// Restore moves a volume's folder back to path, which is relative to root. One that is there already is no error.
func (t Trash) Restore(root, path, volume string) error {
	folders, err := os.OpenRoot(root)
	if err != nil {
		return err
	}
	defer func() { _ = folders.Close() }()
	moving.Lock()
	defer moving.Unlock()
	entries := slices.DeleteFunc(list(root), func(e Entry) bool { return e.Volume != volume })
	if len(entries) == 0 {
		if _, err = folders.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			return ErrGone
		}
		return err
	}
	e, target := slices.MaxFunc(entries, func(a, b Entry) int { return a.Deleted.Compare(b.Deleted) }), filepath.Join(root, path)
	if err := folders.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// The kubelet may have made an empty one. The slash keeps a file from being removed.
	if err := ignoreMissing(folders.Remove(path + "/")); err != nil {
		return fmt.Errorf("the volume's files stay in %s, as %s is in the way; move that elsewhere", e.path(filesFolder), target)
	}
	if err := folders.Rename(filepath.Join(name, e.ID, filesFolder), path); err != nil {
		return err
	}
	logrus.Infof("Volume %s is back, and so are its files in %s", volume, target)
	if err := syncFolders(filepath.Dir(target), e.path()); err != nil {
		return err
	}
	return os.RemoveAll(e.path())
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// probe fails if a root has no room for an entry.
func probe(root string) error {
	e := Entry{ID: datadir.RandomHex(8), root: root}
	moving.Lock()
	defer moving.Unlock()
	return errors.Join(datadir.WriteJSON(e.path(entryFile), stored{}), os.RemoveAll(e.path()))
}

func syncFolders(paths ...string) error {
	for _, path := range paths {
		folder, err := os.Open(path)
		if err == nil {
			err = errors.Join(folder.Sync(), folder.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
