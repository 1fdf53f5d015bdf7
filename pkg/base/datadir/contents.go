package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// volumes are the folders that may be mount points, or links to another disk.
var volumes = []string{"server", "server/db", "server/db/etcd"}

// prepared are the folders that people may fill before a first start.
var prepared = []string{"server/manifests", "server/static", "server/tls", "server/db/snapshots", "server/logs", "agent/images", "agent/pod-manifests", "storage"}

// checkLinks refuses a link whose disk is not there. The data behind it would otherwise pass for lost.
func (d Dir) checkLinks() error {
	for _, name := range volumes {
		target, err := os.Readlink(d.Path(name))
		if err == nil && !Exists(d.Path(name)) {
			return fmt.Errorf("%s is a link to %s, which does not exist; mount that disk, or create the folder", d.Path(name), target)
		}
	}
	return nil
}

// checkUnused refuses a folder that holds more than people put there before a first start.
func (d Dir) checkUnused(root string) error {
	return fs.WalkDir(os.DirFS(string(d)), root, func(path string, e fs.DirEntry, err error) error {
		switch {
		case filepath.Base(path) == "lost+found", slices.Contains(prepared, path):
			if e.IsDir() {
				return fs.SkipDir
			}
			return nil
		case err != nil:
			return fmt.Errorf("cannot read data dir %s: %w; choose another --data-dir", d, err)
		case e.Type() == fs.ModeSymlink && slices.Contains(volumes, path):
			return d.checkUnused(path)
		case e.IsDir(), strings.HasPrefix(e.Name(), "."):
			return nil
		// K3s's hardening guide has people put an audit policy and admission settings in server.
		case slices.Contains([]string{".", "server"}, filepath.Dir(path)) && slices.Contains([]string{".yaml", ".yml", ".log"}, filepath.Ext(path)):
			return nil
		}
		return fmt.Errorf("data dir %s is not quorate's: it holds %s, from another product such as K3s; choose an empty --data-dir", d, path)
	})
}

// looksLikeOurs reports whether a folder without a sound marker has been a quorate data dir.
// K3s has the same layout, and is told apart by files that quorate never writes.
func (d Dir) looksLikeOurs() bool {
	has := func(name string) bool {
		_, err := os.Lstat(d.Path(name))
		return err == nil || errors.Is(err, fs.ErrPermission)
	}
	return slices.ContainsFunc([]string{"quorate.json", "server", "agent"}, has) &&
		!slices.ContainsFunc([]string{"server/cred/passwd", "server/db/state.db", "server/db/etcd/config", "data/.lock"}, has)
}
