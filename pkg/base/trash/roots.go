package trash

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"quorate.dev/quorate/pkg/base/datadir"
)

var remembering sync.Mutex

func (t Trash) rootsFile() string { return t.dir.Agent("volume-roots.json") }

// Roots returns the folders in which this host has had volumes. The cluster may name others by now, or be down.
func (t Trash) Roots() (roots []string) {
	remembered, _ := datadir.ReadJSON[[]string](t.rootsFile()) // a root is remembered again when it is next used
	var targets []string
	for _, root := range append([]string{t.dir.Storage()}, remembered...) {
		if target, err := filepath.EvalSymlinks(root); err == nil && !slices.Contains(targets, target) {
			roots, targets = append(roots, root), append(targets, target)
		}
	}
	return roots
}

// Remember adds a root to Roots.
func (t Trash) Remember(root string) error {
	remembering.Lock()
	defer remembering.Unlock()
	remembered, _ := datadir.ReadJSON[[]string](t.rootsFile())
	if root == "" || root == t.dir.Storage() || slices.Contains(remembered, root) {
		return nil
	}
	return datadir.WriteJSON(t.rootsFile(), append(remembered, root))
}

// Size returns the room that a folder's contents take up. It follows no link, and fails only when ctx ends.
func Size(ctx context.Context, folder string) (size int64, _ error) {
	linked := map[uint64]bool{}
	err := filepath.WalkDir(folder, func(path string, e fs.DirEntry, _ error) error {
		if e == nil || path == folder {
			return ctx.Err()
		}
		if info, err := e.Info(); err == nil { // a Pod may have deleted it just now
			if stat, ok := info.Sys().(*syscall.Stat_t); ok && !linked[stat.Ino] {
				size += stat.Blocks * 512
				if stat.Nlink > 1 && !e.IsDir() {
					linked[stat.Ino] = true
				}
			}
		}
		return ctx.Err()
	})
	return size, err
}
