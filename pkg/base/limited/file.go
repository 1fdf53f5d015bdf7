// Package limited reads files that may be anything: huge, a pipe, a device, or YAML that
// grows without end. Each read has a limit, and none waits for ever.
//
// docs/configuration.md lists the limits.
package limited

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

// Size is a number of bytes.
type Size int64

// The units of Size.
const (
	KiB Size = 1 << 10
	MiB Size = 1 << 20
)

func (s Size) String() string {
	if s%MiB == 0 {
		return fmt.Sprintf("%d MiB", s/MiB)
	}
	return fmt.Sprintf("%d KiB", s/KiB)
}

// The limits that several packages share.
const (
	// MaxText is for keys, certificates, tokens and other short texts.
	MaxText = 1 * MiB
	// MaxManifest is for a file in server/manifests.
	MaxManifest = 128 * MiB
)

// Open opens a regular file, or /dev/null. Anything else is refused unopened, since opening
// a pipe waits for a writer. Like all errors about a file here, the error is an [fs.PathError].
func Open(path string) (*os.File, error) {
	info, err := os.Stat(path)
	if err == nil && !isPlain(info) {
		return nil, readError(path, fmt.Errorf("it is %s, not a regular file", kindOf(info)))
	}
	return openNow(path)
}

// ReadFile reads a regular file of at most limit bytes.
func ReadFile(path string, limit Size) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return readAll(file, limit)
}

// Exhausted reports whether err is the host's lack of memory, file descriptors, processes
// or locks. Such an error says nothing about the file that was being read.
func Exhausted(err error) bool {
	return slices.ContainsFunc([]error{
		syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EAGAIN, syscall.ENOLCK,
	}, func(lack error) bool { return errors.Is(err, lack) })
}

// openNow never waits, even if a pipe has just taken the file's place.
func openNow(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
}

func readAll(file *os.File, limit Size) ([]byte, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	if Size(info.Size()) <= limit {
		// The file may grow meanwhile, and pipes and files in /proc report no size.
		data.Grow(int(info.Size()) + bytes.MinRead)
		if _, err := data.ReadFrom(io.LimitReader(file, int64(limit)+1)); err != nil {
			return nil, err
		}
	}
	if max(Size(info.Size()), Size(data.Len())) > limit {
		return nil, readError(file.Name(), fmt.Errorf("it is larger than %s", limit))
	}
	return data.Bytes(), nil
}

func readError(path string, err error) error { return &fs.PathError{Op: "read", Path: path, Err: err} }

func isPlain(info fs.FileInfo) bool {
	if info.Mode().IsRegular() {
		return true
	}
	null, err := os.Stat(os.DevNull)
	return err == nil && os.SameFile(info, null)
}

func kindOf(info fs.FileInfo) string {
	switch info.Mode().Type() {
	case fs.ModeDir:
		return "a directory"
	case fs.ModeNamedPipe:
		return "a pipe"
	case fs.ModeSocket:
		return "a socket"
	}
	return "a device"
}
