package state

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
)

// Files holds a Store's files. Each call is atomic and durable.
type Files interface {
	// Read returns an error that wraps fs.ErrNotExist for a file that is missing.
	Read(path string) ([]byte, error)
	Write(path string, data []byte) error
	// Remove succeeds for a file that is missing.
	Remove(path string) error
}

// maxFile is far more than any state file holds.
const maxFile = 4 * limited.MiB

type disk struct{}

func (disk) Read(path string) ([]byte, error)     { return limited.ReadFile(path, maxFile) }
func (disk) Write(path string, data []byte) error { return datadir.WriteFile(path, data, 0o600) }
func (disk) Remove(path string) error             { return datadir.Remove(path) }

// Former is an identity that a restore has moved aside, or the present one.
type Former struct {
	disk
	server, folder string
}

// Path returns where a file of the data dir is in this identity.
func (f Former) Path(path string) string {
	return filepath.Join(f.folder, strings.TrimPrefix(path, f.server))
}

// Read reads a file of this identity, by its usual path.
func (f Former) Read(path string) ([]byte, error) { return f.disk.Read(f.Path(path)) }

// Identities returns a data dir's present identity, and then those that were moved aside, the newest first.
func Identities(dir datadir.Dir) []Former {
	server := dir.Path("server")
	all := []Former{{server: server, folder: server}}
	entries, _ := os.ReadDir(server)
	for _, e := range slices.Backward(entries) {
		if strings.HasPrefix(e.Name(), "former-") {
			all = append(all, Former{server: server, folder: filepath.Join(server, e.Name())})
		}
	}
	return all
}

func get[T any](s Store, path string) (v T, err error) {
	if _, err = s.readJSON(path, &v); err != nil {
		var none T
		return none, err
	}
	return v, nil
}

func (s Store) readJSON(path string, into any) (exists bool, err error) {
	data, exists, err := s.read(path)
	if err != nil || !exists {
		return exists, err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return true, fmt.Errorf("%s is damaged (%w); put it back from a copy of this data dir", path, err)
	}
	return true, nil
}

// A write is one step of an event.
type write func() error

// inOrder stops at the first write that fails.
func inOrder(writes ...write) error {
	for _, w := range writes {
		if err := w(); err != nil {
			return err
		}
	}
	return nil
}

func (s Store) putJSON(path string, value any) write {
	return func() error {
		data, err := json.MarshalIndent(value, "", "  ")
		if err != nil {
			return err
		}
		return s.files.Write(path, append(data, '\n'))
	}
}

func (s Store) putText(path, text string) write {
	return func() error { return s.files.Write(path, []byte(text)) }
}

func (s Store) remove(path string) write { return func() error { return s.files.Remove(path) } }
