package diskguard

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"quorate.dev/quorate/internal/reserve"
	"quorate.dev/quorate/internal/trash"
	"quorate.dev/quorate/pkg/watched"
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

// measure adds up all folders at once, so that a large one does not hold up the rest. It asks giveUp while it waits.
func measure(ctx context.Context, folders []string, giveUp func() bool) (measured sizes, unmeasured []string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found, failures := make([]int64, len(folders)), make([]error, len(folders))
	var walks sync.WaitGroup
	for i, folder := range folders {
		walks.Go(func() { found[i], failures[i] = trash.Size(ctx, folder) })
	}
	done := make(chan struct{})
	go func() {
		walks.Wait()
		close(done)
	}()
	for watched.Pause(ctx, shortestPause, done) && !watched.Closed(done) {
		if giveUp() {
			cancel()
		}
	}
	<-done
	measured = sizes{}
	for i, folder := range folders {
		if failures[i] == nil {
			measured[folder] = found[i]
		} else {
			unmeasured = append(unmeasured, folder)
		}
	}
	return measured, unmeasured
}
