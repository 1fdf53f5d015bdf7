package payload

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"

	"quorate.dev/quorate/pkg/base/datadir"
)

// sumsName is the archive's first entry, in sha256sum's format. It lets an
// ordinary start check the tree without decompressing the rest.
const sumsName = "SHA256SUMS"

var errDamaged = errors.New("this binary is damaged; install it again")

// An archive is a tar.zst of regular files, and its SHA-256.
type archive struct{ data, digest string }

// read passes the archive's entries to use.
func (a archive) read(use func(*tar.Reader) error) error {
	stream, err := zstd.NewReader(strings.NewReader(a.data), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer stream.Close()
	return use(tar.NewReader(stream))
}

func (a archive) sums() (sums, error) {
	all := sums{}
	err := a.read(func(entries *tar.Reader) error {
		if header, err := entries.Next(); err != nil || header.Name != sumsName {
			return errors.Join(err, errDamaged)
		}
		text, err := io.ReadAll(entries)
		if err != nil {
			return errors.Join(err, errDamaged)
		}
		for line := range strings.Lines(string(text)) {
			digest, name, _ := strings.Cut(strings.TrimSpace(line), "  ")
			all[name] = digest
		}
		return nil
	})
	return all, err
}

// extract verifies the archive and writes its files durably under dir.
func (a archive) extract(dir string) error {
	if digest, err := digestOf(strings.NewReader(a.data)); err != nil || digest != a.digest {
		return errDamaged
	}
	return a.read(func(entries *tar.Reader) error {
		for {
			header, err := entries.Next()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
			if header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name) {
				return fmt.Errorf("unexpected entry %q: %w", header.Name, errDamaged)
			}
			err = datadir.WriteStream(filepath.Join(dir, header.Name), modeOf(header.Name), func(w io.Writer) error {
				_, err := io.Copy(w, entries)
				return err
			})
			if err != nil {
				return err
			}
		}
	})
}

// sums maps the name of each file to its SHA-256.
type sums map[string]string

// mismatches names the files under root that are missing, unreadable or changed.
func (s sums) mismatches(root string) []string {
	var names []string
	for name, digest := range s {
		if !intact(filepath.Join(root, name), modeOf(name), digest) {
			names = append(names, name)
		}
	}
	return names
}

func intact(path string, mode fs.FileMode, want string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode() != mode {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	got, err := digestOf(file)
	return err == nil && got == want
}

func modeOf(name string) fs.FileMode {
	if strings.HasPrefix(name, "bin/") {
		return 0o755
	}
	return 0o644
}

func digestOf(r io.Reader) (string, error) {
	hash := sha256.New()
	// Without the wrapper, a strings.Reader would copy all of its string at once.
	_, err := io.Copy(hash, struct{ io.Reader }{r})
	return hex.EncodeToString(hash.Sum(nil)), err
}
