package datadir

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Scratch is a file without a name. No crash can leave it behind, and making
// it changes no folder.
type Scratch struct{ *os.File }

// NewScratch returns an empty file on the file system that holds, or would hold, dir.
func NewScratch(dir string) (*Scratch, error) {
	for !Exists(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil { // not every file system has them
		if file, err = os.CreateTemp(dir, ".scratch.*.tmp"); err != nil {
			return nil, fmt.Errorf("cannot make a scratch file: %w", err)
		}
		_ = os.Remove(file.Name())
	}
	return &Scratch{file}, nil
}

// Path names the file for libraries in this process.
func (s *Scratch) Path() string { return fmt.Sprint("/proc/self/fd/", s.Fd()) }

// Contents reads what the file holds now.
func (s *Scratch) Contents() *io.SectionReader {
	size, _ := s.Seek(0, io.SeekEnd) // fails only once it is closed
	return io.NewSectionReader(s, 0, size)
}

// Close frees the file.
func (s *Scratch) Close() { _ = s.File.Close() }

// CloseOn is Close if *err is set, for a deferred call in a function that returns the file.
func (s *Scratch) CloseOn(err *error) {
	if *err != nil {
		s.Close()
	}
}
