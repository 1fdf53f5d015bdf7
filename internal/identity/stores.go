package identity

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/token"
)

// Fingerprint returns the start of the server CA's hash, which names a cluster in its backups.
func Fingerprint(serverCA []byte) string { return backup.Lineage(token.HashCA(serverCA)) }

// Stores returns where the server backs up to. A copy often runs with its source's config file, and must
// keep out of the source's stores. So it uses a subfolder in S3, and in a folder with another cluster's backups.
func (id Stored) Stores(given config.Backup) config.Backup {
	if id.Settings.CopyOf == "" {
		return given
	}
	own := Fingerprint(id.Secrets.ServerCA())
	subfolder := "copy-" + own
	given.S3.Folder = path.Join(given.S3.Folder, subfolder)
	timelines, _ := os.ReadDir(filepath.Join(given.Dir, "timelines"))
	if slices.ContainsFunc(timelines, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), own+"-") }) {
		given.Dir = filepath.Join(given.Dir, subfolder)
	}
	return given
}
