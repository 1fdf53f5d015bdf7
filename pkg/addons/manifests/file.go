package manifests

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/base/logging"
)

// file is what the controller remembers of a manifest. Its contents would take too much memory.
type file struct {
	stamp  stamp
	digest [sha256.Size]byte
	// modified is when it was written, or the link to it made.
	modified time.Time
	// watched is set if it came or changed after the first scan, until that is on record.
	watched bool
	// recorded is set once the other servers know what it holds, or it has been found to hold nothing.
	recorded bool
	// refusal is why those contents cannot be parsed. They are not parsed again.
	refusal error
	// applied is set if the last try to apply them worked.
	applied bool
	// pruned is set if that try was allowed to delete objects.
	pruned  bool
	due     time.Time
	trouble logging.Once
}

// A stamp changes when a file is written or replaced, so that a scan need not read it.
type stamp struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

func stampOf(path string) stamp {
	var info unix.Stat_t
	_ = unix.Stat(path, &info) // reading the file reports the error
	return stamp{info.Ino, info.Size, info.Ctim}
}

// load reads and parses the file.
func (f *file) load(path string) ([]*unstructured.Unstructured, error) {
	data, err := limited.ReadFile(path, limited.MaxManifest)
	if err != nil {
		return nil, fmt.Errorf("%w; a manifest must be a readable file of at most %s", errors.Unwrap(err), limited.MaxManifest)
	}
	if digest := sha256.Sum256(data); digest != f.digest {
		f.digest, f.refusal, f.applied = digest, nil, false
	}
	f.modified = modifiedAt(path)
	var objects []*unstructured.Unstructured
	if f.refusal == nil {
		objects, f.refusal = parse(data)
	}
	return objects, f.refusal
}

func (f *file) version() version { return version(fmt.Sprintf("%.16x", f.digest)) }

// modifiedAt counts a link's own time too, as some tools give all the files that they link to the same.
func modifiedAt(path string) (latest time.Time) {
	for _, stat := range []func(string) (os.FileInfo, error){os.Stat, os.Lstat} {
		if info, err := stat(path); err == nil && info.ModTime().After(latest) {
			latest = info.ModTime()
		}
	}
	if now := time.Now(); latest.After(now) {
		latest = now
	}
	return latest.UTC()
}
