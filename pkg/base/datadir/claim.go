package datadir

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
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
	ID      string
	lock    *os.File
	lenient bool
}

// Open checks that dir is quorate's to use, and locks it if it exists. It
// writes nothing, so that a start can still be refused without a trace.
func Open(dir Dir) (*Claim, error) { return open(&Claim{Dir: dir}) }

// OpenDamaged is Open for a restore, which also takes a data dir whose marker is missing or damaged.
func OpenDamaged(dir Dir) (*Claim, error) { return open(&Claim{Dir: dir, lenient: true}) }

func open(c *Claim) (*Claim, error) {
	c.ID = RandomHex(16)
	if err := c.checkLinks(); err != nil {
		return nil, err
	}
	if !Exists(string(c.Dir)) {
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
	return WriteJSON(c.Marker(), marker{Format: Format, ID: c.ID})
}

// Close releases the lock.
func (c *Claim) Close() {
	if c.lock != nil {
		_ = c.lock.Close()
	}
}

// Marker is the file that makes a folder a quorate data dir.
func (d Dir) Marker() string { return d.Path("quorate.json") }

// Takeover is the record of a data dir that was made from K3s's.
func (d Dir) Takeover() string { return d.Path("takeover-from-k3s.json") }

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
	switch {
	case err == nil:
		c.ID = cmp.Or(m.ID, c.ID)
	case c.lenient && m.Format <= Format && c.looksLikeOurs():
		return nil
	case errors.Is(err, fs.ErrNotExist) && Exists(c.Takeover()):
		return fmt.Errorf("a takeover into %s has not finished; run `quorate takeover k3s` again", c.Dir)
	case errors.Is(err, fs.ErrNotExist):
		return c.checkUnused(".")
	}
	return err
}

func (d Dir) readMarker() (marker, error) {
	m, err := ReadJSON[marker](d.Marker())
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

// RandomHex returns n random bytes as hexadecimal digits.
func RandomHex(n int) string {
	b := make([]byte, n)
	_, _ = rand.Read(b) // documented never to fail
	return hex.EncodeToString(b)
}
