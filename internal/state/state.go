// Package state reads and writes the files that tie a server to its cluster.
//
// A file that is missing reads as the zero value, unless the server cannot do
// without it. One that is damaged is an error.
package state

import (
	"errors"
	"fmt"
	"io/fs"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// Server is the contents of state.json. It is written after the secrets, so a
// data dir without it has never run and may be filled again.
type Server struct {
	Node     string             `json:"node"`
	Settings serverapi.Settings `json:"settings"`
	// Founding is set until the first member of a new cluster has run. No other
	// data dir ever founds one.
	Founding bool `json:"founding,omitempty"`
	// Reset is the cluster that a reset made, until the server has been started on it.
	Reset membership.ID `json:"reset,omitempty"`
	// Restored stands for the flags of a restore that has finished, for just as long.
	Restored string `json:"restored,omitempty"`
	// Copied is set on the first server of a copy, whose --server may still name the source.
	Copied bool `json:"copied,omitempty"`
}

// Identity is which cluster a server belongs to, and the secrets that prove it.
type Identity struct {
	Server
	Secrets serverapi.Secrets
}

// ErrNoIdentity means that no server has run in a data dir.
var ErrNoIdentity = errors.New("the data dir belongs to no cluster")

// Load reads a data dir's identity.
func Load(dir datadir.Dir) (id Identity, err error) {
	if id.Server, err = datadir.ReadJSON[Server](dir.State()); errors.Is(err, fs.ErrNotExist) {
		return id, ErrNoIdentity
	} else if err != nil {
		return id, err
	}
	authorities, err := pki.LoadAuthorities(dir)
	if err != nil {
		return id, fmt.Errorf("cannot read the cluster's keys: %w; copy that file from another server, or restore a backup", err)
	}
	id.Secrets.Authorities = *authorities
	if id.Secrets.Tokens, err = datadir.ReadJSON[serverapi.Tokens](dir.Tokens()); err != nil {
		return id, fmt.Errorf("cannot read the cluster's tokens: %w; copy that file from another server, or restore a backup", err)
	}
	return id, nil
}

// Check refuses flags that contradict the data dir, and takes over the one setting that may change.
func (s *Server) Check(cfg *config.Server) error {
	if s.Node != cfg.Name {
		return fmt.Errorf("data dir %s belongs to Node %s, not %s; start with --node-name %s, or use an empty --data-dir", cfg.DataDir, s.Node, cfg.Name, s.Node)
	}
	s.Settings.SecretsEncryption = cfg.SecretsEncryption
	return CheckSettings(SettingsOf(cfg), s.Settings)
}

// Save writes state.json.
func (s Server) Save(dir datadir.Dir) error { return datadir.WriteJSON(dir.State(), s) }

// SaveSecrets writes the keys and the tokens.
func SaveSecrets(dir datadir.Dir, s serverapi.Secrets) error {
	return errors.Join(s.Save(dir), SaveTokens(dir, s))
}

// SaveTokens writes the tokens, and the files in which operators find them.
func SaveTokens(dir datadir.Dir, s serverapi.Secrets) error {
	ca, passwords := s.ServerCA(), s.Tokens.Passwords
	return errors.Join(
		datadir.WriteJSON(dir.Tokens(), s.Tokens),
		datadir.WriteFile(dir.Token(), []byte(token.Format(ca, token.Server, passwords[serverapi.ServerToken])+"\n"), 0o600),
		datadir.WriteFile(dir.AgentToken(), []byte(token.Format(ca, token.Agent, passwords[serverapi.AgentToken])+"\n"), 0o600),
		datadir.WriteFile(dir.MetricsToken(), []byte(passwords[serverapi.MetricsToken]+"\n"), 0o600),
	)
}

// Fingerprint returns the start of the server CA's hash, which names a cluster in its backups.
func Fingerprint(serverCA []byte) string { return backup.Lineage(token.HashCA(serverCA)) }

// Fence reads what the server knows of its cluster's moves.
func Fence(dir datadir.Dir) (serverapi.Migration, error) {
	return readOptional[serverapi.Migration](dir.Fence())
}

func readOptional[T any](path string) (T, error) {
	v, err := datadir.ReadJSON[T](path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return v, err
}
