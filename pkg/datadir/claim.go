package datadir

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Format is the version of the data dir's layout, and of every file in it that
// has no version of its own.
const Format = 1

// marker is the file that makes a folder a quorate data dir.
type marker struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
}

// A Claim is one process's exclusive hold on a data dir.
type Claim struct {
	Dir
	// ID tells this data dir from any other, and from itself after a wipe.
	ID   string
	lock *os.File
}

// Open checks that dir is quorate's to use, and locks it if it exists. It
// writes nothing, so that a start can still be refused without a trace.
func Open(dir Dir) (*Claim, error) {
	c := &Claim{Dir: dir, ID: RandomHex(16)}
	if !Exists(string(dir)) {
		return c, nil
	}
	if err := c.acquire(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Create makes the data dir, if Open found none, and marks it as quorate's.
func (c *Claim) Create() error {
	if c.lock == nil {
		if err := os.MkdirAll(string(c.Dir), 0o700); err != nil {
			return fmt.Errorf("cannot create the data dir: %w; choose another --data-dir", err)
		}
		if err := c.acquire(); err != nil {
			return err
		}
	}
	return WriteJSON(c.marker(), marker{Format: Format, ID: c.ID})
}

// Close releases the lock.
func (c *Claim) Close() {
	if c.lock != nil {
		_ = c.lock.Close()
	}
}

func (d Dir) marker() string { return d.Path("quorate.json") }

func (c *Claim) acquire() (err error) {
	// Locking the folder itself needs no lock file, which would be a change on disk.
	if c.lock, err = os.OpenFile(string(c.Dir), os.O_RDONLY|syscall.O_DIRECTORY, 0); err != nil {
		return fmt.Errorf("cannot use the data dir: %w; choose another --data-dir", err)
	}
	if err := syscall.Flock(int(c.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return fmt.Errorf("data dir %s is locked, in use by another quorate process; stop that one, or choose another --data-dir", c.Dir)
	} else if err != nil {
		return fmt.Errorf("cannot lock data dir %s: %w; put it on a local file system", c.Dir, err)
	}
	m, err := c.readMarker()
	if errors.Is(err, fs.ErrNotExist) {
		return c.checkUnused()
	}
	c.ID = m.ID
	return err
}

func (d Dir) readMarker() (marker, error) {
	m, err := ReadJSON[marker](d.marker())
	if err == nil && m.Format != Format {
		err = fmt.Errorf("data dir %s has format %d and this quorate reads format %d; run the release that wrote it, or a later one", d, m.Format, Format)
	}
	return m, err
}

// CheckFormat refuses a data dir that this binary cannot read. It may be in use.
func (d Dir) CheckFormat() error {
	_, err := d.readMarker()
	return err
}

// checkUnused refuses a folder that holds more than people put there before a first start.
func (d Dir) checkUnused() error {
	return fs.WalkDir(os.DirFS(string(d)), ".", func(path string, e fs.DirEntry, err error) error {
		switch {
		case slices.Contains([]string{"lost+found", "server/manifests", "server/db/snapshots", "agent/images"}, path):
			if e.IsDir() {
				return fs.SkipDir
			}
			return nil
		case err != nil:
			return fmt.Errorf("cannot read data dir %s: %w; choose another --data-dir", d, err)
		case e.IsDir(), path == "server/db", strings.HasPrefix(e.Name(), "."): // a volume may be mounted or linked in
			return nil
		case path == e.Name() && slices.Contains([]string{".yaml", ".yml", ".log"}, filepath.Ext(path)):
			return nil
		}
		return fmt.Errorf("data dir %s is not quorate's: it holds %s, from another product such as K3s; choose an empty --data-dir", d, path)
	})
}

// RandomHex returns n random bytes as hexadecimal digits.
func RandomHex(n int) string {
	b := make([]byte, n)
	_, _ = rand.Read(b) // documented never to fail
	return hex.EncodeToString(b)
}
