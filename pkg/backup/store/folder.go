package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
)

// abandonedAfter is the age at which an unfinished file counts as left by a crash.
const abandonedAfter = 24 * time.Hour

// syncEvery is the most that is flushed at once. A flush of etcd's log on the same disk has to wait for that.
const syncEvery = 2 << 20

// Folder is a Store in the file system.
type Folder string

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// URL implements Store.
func (f Folder) URL(name string) string { return "file://" + f.path(name) }

// Create implements Store.
func (f Folder) Create(_ context.Context, name string, contents *io.SectionReader) error {
	return datadir.CreateStream(f.path(name), 0o600, func(w io.Writer) error {
		for offset := int64(0); offset < contents.Size(); offset += syncEvery {
			if file, ok := w.(*os.File); ok && offset > 0 {
				if err := file.Sync(); err != nil {
					return err
				}
			}
			if _, err := io.Copy(w, io.NewSectionReader(contents, offset, syncEvery)); err != nil {
				return err
			}
		}
		return nil
	})
}

// Open implements Store.
func (f Folder) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(f.path(name))
}

// OpenFile is Open for a reader that seeks. It also returns the file's size.
func (f Folder) OpenFile(name string) (*os.File, int64, error) {
	file, err := os.Open(f.path(name))
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

// Delete implements Store.
func (f Folder) Delete(_ context.Context, name string) error { return datadir.Remove(f.path(name)) }

// List implements Store.
func (f Folder) List(ctx context.Context, dir string, deep bool) (files []File, err error) {
	entries, err := os.ReadDir(f.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		name := path.Join(dir, e.Name())
		switch info, statErr := os.Stat(f.path(name)); {
		case errors.Is(statErr, fs.ErrNotExist), strings.HasPrefix(e.Name(), "."): // deleted meanwhile, or unfinished
		case statErr != nil:
			return nil, statErr
		case info.Mode().IsRegular():
			files = append(files, File{Name: name, Size: info.Size(), Modified: info.ModTime()})
		case deep && e.IsDir():
			more, listErr := f.List(ctx, name, true)
			files, err = append(files, more...), errors.Join(err, listErr)
		}
	}
	return files, err
}

// Sweep deletes what crashes have left unfinished in dir.
func (f Folder) Sweep(dir string) {
	entries, _ := os.ReadDir(f.path(dir))
	for _, e := range entries {
		if info, err := e.Info(); err == nil && datadir.IsUnfinished(e.Name()) && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(f.path(path.Join(dir, e.Name())))
		}
	}
}
