package manifests

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/runtime"

	"quorate.dev/quorate/internal/limited"
	"quorate.dev/quorate/pkg/logging"
)

// file is what the controller remembers of a manifest. Its contents would take too much memory.
type file struct {
	stamp  stamp
	digest [sha256.Size]byte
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
func (f *file) load(path string) ([]runtime.Object, error) {
	data, err := limited.ReadFile(path, limited.MaxManifest)
	if err != nil {
		return nil, fmt.Errorf("%w; a manifest must be a readable file of at most %s", errors.Unwrap(err), limited.MaxManifest)
	}
	if digest := sha256.Sum256(data); digest != f.digest {
		f.digest, f.refusal, f.applied = digest, nil, false
	}
	var objects []runtime.Object
	if f.refusal == nil {
		objects, f.refusal = parse(data)
	}
	return objects, f.refusal
}
