// Package payload unpacks the programs and images that a node needs and that
// cannot be part of the main binary: containerd, runc, the CNI plugins, flannel,
// the sandbox image and CoreDNS.
//
// scripts/payload.sh makes the archive and package main embeds it, so that
// nothing which imports this package has to carry it.
package payload

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"quorate.dev/quorate/pkg/base/datadir"
)

// The names under which the archives in images/ are imported. They never change, whatever version
// the images hold: a Pod must find its image on a host of any release, and cannot pull it.
const (
	PauseImage   = "localhost/quorate/pause:1"
	CoreDNSImage = "localhost/quorate/coredns:v1.15.0"
)

// ErrAbsent means that the binary was built without a payload.
var ErrAbsent = errors.New("this binary runs control planes only; pass --disable-agent, or rebuild it with gcc and libseccomp-dev installed")

const scratchPrefix = ".tmp-"

var (
	embedded archive
	treeName = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// Set supplies the tar.zst and its SHA-256 in hex. Call it from init.
func Set(data, digest string) { embedded = archive{data: data, digest: digest} }

// Available reports whether this binary can run Pods.
func Available() bool { return embedded.data != "" }

// Unpack returns data/<digest>, which holds bin/ and images/, after writing
// whatever in it is missing or damaged. It points data/current there, and
// deletes every other tree but the previous one, whose shims may still be running.
// The caller holds the data dir's lock.
func Unpack(dir datadir.Dir) (root string, err error) {
	if !Available() {
		return "", ErrAbsent
	}
	root = dir.Path("data", embedded.digest)
	if err := install(embedded, root); err != nil {
		return "", fmt.Errorf("unpack the container runtime into %s: %w", root, err)
	}
	if err := promote(root); err != nil {
		return "", fmt.Errorf("make %s current: %w", root, err)
	}
	return root, nil
}

func install(a archive, root string) error {
	sums, err := a.sums()
	if err != nil {
		return err
	}
	damaged := sums.mismatches(root)
	if len(damaged) == 0 {
		return nil
	}

	if err := os.MkdirAll(filepath.Dir(root), 0o755); err != nil {
		return err
	}
	// What a crash left behind may be what fills the disk.
	if err := removeMatching(filepath.Dir(root), isScratch); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(root), scratchPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := a.extract(scratch); err != nil {
		return err
	}
	if bad := sums.mismatches(scratch); len(bad) > 0 {
		return fmt.Errorf("%s does not match its digest: %w", bad[0], errDamaged)
	}
	if !datadir.Exists(root) {
		return datadir.Rename(scratch, root)
	}

	// File by file, so that running shims never find runc gone.
	for _, name := range damaged {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := datadir.Rename(filepath.Join(scratch, name), path); err != nil {
			return err
		}
	}
	return nil
}

// promote makes root the current tree and prunes the older ones.
func promote(root string) error {
	parent, name := filepath.Split(root)
	current, previous := filepath.Join(parent, "current"), filepath.Join(parent, "previous")
	// A link that cannot be read is as good as none.
	if old, _ := os.Readlink(current); old != name {
		if old != "" {
			if err := link(old, previous); err != nil {
				return err
			}
		}
		if err := link(name, current); err != nil {
			return err
		}
	}
	kept, _ := os.Readlink(previous)
	return removeMatching(parent, func(entry string) bool {
		return isScratch(entry) || treeName.MatchString(entry) && entry != name && entry != kept
	})
}

// link points the symlink at path to target, atomically.
func link(target, path string) error {
	next := filepath.Join(filepath.Dir(path), scratchPrefix+"link")
	if err := datadir.Remove(next); err != nil {
		return err
	}
	if err := os.Symlink(target, next); err != nil {
		return err
	}
	return datadir.Rename(next, path)
}

func isScratch(name string) bool { return strings.HasPrefix(name, scratchPrefix) }

func removeMatching(dir string, match func(name string) bool) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if match(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
