package diskguard

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/trash"
)

const emptyDirs = "/var/lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir/*"

// folders returns the local volumes and emptyDirs on etcd's disk. Those that a pathPattern puts in one folder count as one.
func (g *guard) folders() (folders []string) {
	if reserve.Measure(g.Dir, g.Dir.Etcd()).Size == 0 {
		return nil
	}
	for _, root := range trash.Of(g.Dir).Roots() {
		entries, _ := os.ReadDir(root)
		for _, e := range entries {
			if folder := filepath.Join(root, e.Name()); e.IsDir() && e.Name() != "lost+found" && !trash.Holds(folder) &&
				!contains(folder, string(g.Dir)) && !contains(folder, g.BackupDir) {
				folders = append(folders, folder)
			}
		}
	}
	scratch, _ := filepath.Glob(emptyDirs) // the pattern is valid
	return slices.DeleteFunc(append(folders, scratch...), func(folder string) bool { return !reserve.SameDevice(folder, g.Dir.Etcd()) })
}

func contains(folder, path string) bool { return strings.HasPrefix(path+"/", folder+"/") }
