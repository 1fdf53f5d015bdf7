package recovery

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/cluster/state"
)

// setAsideDamage renames whatever would keep the new files from being written, or the server from starting.
func (h *host) setAsideDamage() error {
	for _, path := range damaged(h.dir) {
		aside := fmt.Sprintf("%s.damaged-%d", path, time.Now().UnixNano())
		if err := datadir.Rename(path, aside); err != nil {
			return fmt.Errorf("%s is damaged and cannot be moved aside: %w; remove it", path, err)
		}
		h.say("%s was damaged, and is now %s.", path, filepath.Base(aside))
	}
	return nil
}

func damaged(d datadir.Dir) (paths []string) {
	releases := d.Path("server", "releases")
	for _, path := range []string{
		d.Path("server"), d.DB(), d.Etcd(), d.Path("server", "db", "snapshots"), d.Path("server", "tls"), d.Path("server", "tls", "etcd"),
		d.Path("server", "cred"), d.Path("server", "run"), d.Manifests(), releases,
	} {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			paths = append(paths, path)
		}
	}

	// If it names a newer release than the one that runs, that one could not be started.
	running, releaseErr := release.Store{Dir: d}.State()
	unreadable := state.Open(d).Damaged()
	if releaseErr != nil || release.Older(version.Quorate, running.Current) {
		unreadable = append(unreadable, filepath.Join(releases, "state.json"))
	}
	for _, path := range files(d) {
		if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || slices.Contains(unreadable, path)) {
			paths = append(paths, path)
		}
	}
	return paths
}

// files lists those that a restore or the next start writes, beyond the keys.
func files(d datadir.Dir) []string {
	all := []string{
		d.Marker(), d.State(), d.Peers(), d.Epochs(), d.Fence(), d.Versions(), d.StayOut(), d.Restoring(),
		d.Tokens(), d.Token(), d.NodeToken(), d.AgentToken(), d.MetricsToken(), d.BackupSettings(), d.EncryptionConfig(),
		d.AdminKubeconfig(), d.Kubeconfig("controller"), d.Kubeconfig("scheduler"),
		d.Path("server", "endpoints.json"), d.Path("server", "releases", "state.json"),
	}
	for _, name := range datadir.LeafNames {
		all = append(all, d.Leaf(name).Cert, d.Leaf(name).Key)
	}
	return all
}
