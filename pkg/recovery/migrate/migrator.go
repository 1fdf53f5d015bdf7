package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
)

// A Migrator is a part of a cluster with state to carry to another control plane.
type Migrator interface {
	// Name names its part of a bundle.
	Name() string
	// Migrate writes its state. The source has been fenced by then. It changes nothing.
	Migrate(ctx context.Context, to io.Writer) error
	// Restore verifies that state, and returns what puts it in place. No apply is
	// called until all have been verified, and each can be run twice.
	Restore(ctx context.Context, from *io.SectionReader) (apply func() error, err error)
}

// Value returns a Migrator whose state is one value.
func Value[T any](name string, load func() (T, error), check func(T) error, apply func(T) error) Migrator {
	return value[T]{name, load, check, apply}
}

type value[T any] struct {
	name         string
	load         func() (T, error)
	check, apply func(T) error
}

func (v value[T]) Name() string { return v.name }

func (v value[T]) Migrate(_ context.Context, to io.Writer) error {
	state, err := v.load()
	if err != nil {
		return err
	}
	return json.NewEncoder(to).Encode(state)
}

func (v value[T]) Restore(_ context.Context, from *io.SectionReader) (func() error, error) {
	var state T
	if err := json.NewDecoder(from).Decode(&state); err != nil {
		return nil, err
	}
	return func() error { return v.apply(state) }, v.check(state)
}

// Optional is a Migrator whose part a bundle may lack.
type Optional struct {
	Migrator
	// Empty is set if the source has nothing for it. The part is then left out, so that a release which does not know it can read the bundle.
	Empty bool
}

// Folder returns a Migrator of the files under dir. Those that the destination has already stay as they are.
// A file that is too large to be a manifest is left out, with a warning.
func Folder(name, dir string) Migrator {
	load := func() (map[string][]byte, error) {
		files := map[string][]byte{}
		if !datadir.Exists(dir) {
			return files, nil
		}
		return files, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
			file := filepath.Join(dir, path)
			switch info, statErr := os.Stat(file); {
			case err != nil || statErr != nil || !info.Mode().IsRegular():
			case limited.Size(info.Size()) > limited.MaxManifest:
				logrus.Warnf("%s is larger than %s, so it is left out of the bundle; copy it yourself if you need it",
					file, limited.MaxManifest)
			default:
				files[path], err = limited.ReadFile(file, limited.MaxManifest)
			}
			return err
		})
	}
	check := func(files map[string][]byte) error {
		for path := range files {
			if !filepath.IsLocal(path) {
				return fmt.Errorf("%q lies outside the folder", path)
			}
		}
		return nil
	}
	return Value(name, load, check, func(files map[string][]byte) (err error) {
		for path, data := range files {
			if path = filepath.Join(dir, path); !datadir.Exists(path) {
				err = errors.Join(err, datadir.WriteFile(path, data, 0o600))
			}
		}
		return err
	})
}
