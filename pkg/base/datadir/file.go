package datadir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/limited"
)

// WriteFile replaces path with data, so that a crash leaves the old contents or
// the new. It makes missing folders, and leaves a file that is already right alone.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm() == mode && info.Size() == int64(len(data)) {
		if old, err := limited.ReadFile(path, limited.Size(len(data))); err == nil && bytes.Equal(old, data) {
			return nil
		}
	}
	return WriteStream(path, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteStream is WriteFile for contents that fill produces. If fill fails, path is untouched.
func WriteStream(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	return writeAs(path, mode, fill, Rename)
}

// CreateStream is WriteStream for a file that must be new. Otherwise the error wraps fs.ErrExist.
func CreateStream(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s: %w", path, fs.ErrExist)
	}
	return writeAs(path, mode, fill, func(from, to string) error {
		err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) { // as on NFS
			if err = os.Link(from, to); err == nil {
				err = os.Remove(from)
			} else if !errors.Is(err, fs.ErrExist) {
				err = os.Rename(from, to)
			}
		}
		if err != nil {
			return err
		}
		return syncDir(filepath.Dir(to))
	})
}

// IsUnfinished reports whether a file's name is that of a write under way, or of one that a crash cut off.
func IsUnfinished(name string) bool {
	return strings.HasPrefix(name, ".") && strings.HasSuffix(name, ".tmp")
}

func writeAs(path string, mode fs.FileMode, fill func(io.Writer) error, rename func(from, to string) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	tmp, err := os.CreateTemp(dir, fmt.Sprintf(".%.64s.*.tmp", filepath.Base(path)))
	if err != nil {
		return err
	}
	err = fill(tmp)
	if err == nil {
		err = errors.Join(tmp.Chmod(mode), tmp.Sync())
	}
	if err = errors.Join(err, tmp.Close()); err == nil {
		err = rename(tmp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(tmp.Name())
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// Rename moves a file or folder, durably.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Remove deletes a file. One that is already gone is no error.
func Remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Exists reports whether path may exist. Doubt counts as yes, because callers
// use a no to start afresh.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// maxJSON is far more than any state file holds.
const maxJSON = 4 * limited.MiB

// ReadJSON reads a file that WriteJSON wrote.
func ReadJSON[T any](path string) (T, error) {
	var v T
	data, err := limited.ReadFile(path, maxJSON)
	if err != nil {
		return v, err
	}
	if err := json.Unmarshal(data, &v); err != nil {
		return v, fmt.Errorf("%s is damaged (%w); put it back from a copy of this data dir", path, err)
	}
	return v, nil
}

// WriteJSON writes v atomically, for the owner's eyes only.
func WriteJSON[T any](path string, v T) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'), 0o600)
}
