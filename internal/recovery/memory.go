package recovery

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/internal/epoch"
	"quorate.dev/quorate/internal/limited"
	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// A memory is whatever can still be read of one identity that a data dir has had. Any part may be missing.
type memory struct {
	fingerprint string
	// peerKey is that of etcd's peer CA, and password the one in server/token.
	peerKey, password string
	tokens            serverapi.Tokens
	peers             serverapi.Standing
	epochs            epoch.Record
}

// memories holds the present identity, and then those that were moved aside, the newest first.
// A restore that was interrupted has left all that it knew among them.
type memories []memory

func recall(dir datadir.Dir) (all memories) {
	server := dir.Path("server")
	all = append(all, readMemory(dir, server))
	entries, _ := os.ReadDir(server)
	for _, e := range slices.Backward(entries) {
		if strings.HasPrefix(e.Name(), "former-") {
			all = append(all, readMemory(dir, filepath.Join(server, e.Name())))
		}
	}
	return all
}

// readMemory reads a folder that is laid out as the data dir's server folder. It passes over what is damaged.
func readMemory(dir datadir.Dir, root string) (m memory) {
	in := func(path string) string { return filepath.Join(root, strings.TrimPrefix(path, dir.Path("server"))) }
	text := func(path string) []byte {
		data, _ := limited.ReadFile(in(path), limited.MaxText)
		return data
	}
	tok, _ := token.Parse(string(text(dir.Token())), token.Server)
	if tok.CAHash != "" {
		m.password = tok.Password
	}
	if m.fingerprint = backup.Lineage(tok.CAHash); m.fingerprint == "" {
		if _, err := pki.ReadCert(in(dir.CA(datadir.ServerCA).Cert)); err == nil {
			m.fingerprint = state.Fingerprint(text(dir.CA(datadir.ServerCA).Cert))
		}
	}
	m.peerKey = string(text(dir.CA(datadir.EtcdPeerCA).Key))
	m.tokens, _ = datadir.ReadJSON[serverapi.Tokens](in(dir.Tokens()))
	m.peers, _ = datadir.ReadJSON[serverapi.Standing](in(dir.Peers()))
	m.epochs, _ = datadir.ReadJSON[epoch.Record](in(dir.Epochs()))
	return m
}

// of returns the memories of one cluster, and those that do not say which cluster they are of.
func (all memories) of(fingerprint string) memories {
	return slices.DeleteFunc(slices.Clone(all), func(m memory) bool { return m.fingerprint != "" && m.fingerprint != fingerprint })
}

// fingerprint returns that of the data dir's latest cluster, or "".
func (all memories) fingerprint() (latest string) {
	for _, m := range all {
		latest = cmp.Or(latest, m.fingerprint)
	}
	return latest
}

// newestTokens returns a backup's tokens with the rotations that the data dir has seen since.
func (all memories) newestTokens(t serverapi.Tokens) serverapi.Tokens {
	for _, m := range all {
		t = state.MergeTokens(t, m.tokens)
		if m.password != "" && len(m.tokens.Passwords) == 0 && !t.Knows(serverapi.ServerToken, m.password) {
			t = t.Rotated(serverapi.Password{Access: serverapi.ServerToken, Text: m.password})
		}
	}
	return t
}

func (all memories) hasTokens() bool {
	return slices.ContainsFunc(all, func(m memory) bool { return len(m.tokens.Passwords) > 0 })
}
