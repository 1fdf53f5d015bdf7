package identity

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
)

// Fingerprint returns the start of the hash of a cluster's first server CA, which names it in its backups.
func Fingerprint(a pki.Authorities) string { return pki.Fingerprint(a.CAHashes()[0]) }

// FingerprintOf is Fingerprint for the cluster that a token pins, or empty if it pins none.
// After a rotation of the CAs, only a data dir of that cluster can tell.
func FingerprintOf(tok token.Token, dir datadir.Dir) string {
	if own, err := pki.LoadAuthorities(dir); err == nil && tok.CAHash != "" && own.Matches(tok) {
		return Fingerprint(*own)
	}
	return pki.Fingerprint(tok.CAHash)
}

// FingerprintIn is Fingerprint for a data dir of which only some files may be sound. It is empty if they do not say.
func FingerprintIn(dir datadir.Dir, files state.Former) string {
	data, _ := files.Read(dir.Keyring())
	if a, err := pki.ParseKeyring(data); err == nil {
		return Fingerprint(*a)
	}
	data, _ = files.Read(dir.Token())
	if tok, _ := token.Parse(string(data), token.Server); tok.CAHash != "" {
		return pki.Fingerprint(tok.CAHash)
	}
	if data, _ = files.Read(dir.CA(datadir.ServerCA).Cert); pki.FirstCert(data) != nil {
		return pki.Fingerprint(token.HashCA(data))
	}
	return ""
}

// Stores returns where the server backs up to. A copy often runs with its source's config file, and must
// keep out of the source's stores. So it uses a subfolder in S3, and in a folder with another cluster's backups.
func (id Stored) Stores(given config.Backup) config.Backup {
	if id.Settings.CopyOf == "" {
		return given
	}
	own := Fingerprint(id.Secrets.Authorities)
	subfolder := "copy-" + own
	given.S3.Folder = path.Join(given.S3.Folder, subfolder)
	timelines, _ := os.ReadDir(filepath.Join(given.Dir, "timelines"))
	if slices.ContainsFunc(timelines, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), own+"-") }) {
		given.Dir = filepath.Join(given.Dir, subfolder)
	}
	return given
}
