package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// state ties a data dir to its cluster. It is written after the secrets, so a
// data dir without it has never run and may be filled again.
type state struct {
	Node     string             `json:"node"`
	Settings serverapi.Settings `json:"settings"`
	// Founding is set until the first member of a new cluster has run. No other
	// data dir ever founds one.
	Founding bool `json:"founding,omitempty"`
}

// identity is which cluster a server belongs to, and the secrets that prove it.
type identity struct {
	dir     datadir.Dir
	state   state
	secrets serverapi.Secrets
}

// establish loads a data dir's identity, or gives it one by joining or founding a cluster.
func establish(ctx context.Context, cfg *config.Server, claim *datadir.Claim) (*identity, error) {
	id := &identity{dir: claim.Dir}
	var err error
	if id.state, err = datadir.ReadJSON[state](claim.State()); err == nil {
		return id, id.resume(cfg)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if (etcd.Folder{Dir: claim.Dir}).HasData() {
		return nil, fmt.Errorf("%s is missing although the data dir holds an etcd member; put it back, or move the data dir away and join afresh", claim.State())
	}

	id.state = state{Node: cfg.Name, Settings: settingsOf(cfg), Founding: cfg.JoinURL == ""}
	var standing serverapi.Standing
	if id.state.Founding {
		id.secrets, err = newSecrets(cfg)
	} else {
		id.secrets, standing, err = apply(ctx, cfg, claim.ID)
	}
	if err != nil {
		return nil, err
	}
	if err := claim.Create(); err != nil {
		return nil, err
	}
	if err := errors.Join(id.saveSecrets(), datadir.WriteJSON(claim.Peers(), standing)); err != nil {
		return nil, err
	}
	return id, datadir.WriteJSON(claim.State(), id.state)
}

// resume loads the secrets, and refuses flags that contradict the data dir.
func (id *identity) resume(cfg *config.Server) error {
	if id.state.Node != cfg.Name {
		return fmt.Errorf("data dir %s belongs to Node %s, not %s; start with --node-name %s, or use an empty --data-dir", id.dir, id.state.Node, cfg.Name, id.state.Node)
	}
	if err := checkSettings(settingsOf(cfg), id.state.Settings); err != nil {
		return err
	}
	if err := id.loadSecrets(); err != nil {
		return fmt.Errorf("cannot read the cluster's keys: %w; copy that file from another server", err)
	}
	if err := checkToken("--token", cfg.Token, id.secrets.ServerCA(), id.secrets.ServerPassword); err != nil {
		return fmt.Errorf("%w; use the one in %s, or leave the flag out", err, id.dir.Token())
	}
	if err := checkToken("--agent-token", cfg.AgentToken, id.secrets.ServerCA(), id.secrets.AgentPassword); err != nil {
		return fmt.Errorf("%w; use the one in %s, or leave the flag out", err, id.dir.AgentToken())
	}
	return nil
}

// checkToken refuses a token that was given and is not the cluster's.
func checkToken(flag, given string, ca []byte, password string) error {
	if given == "" {
		return nil
	}
	tok, err := token.Parse(given, token.Server)
	switch {
	case err != nil:
		return fmt.Errorf("%s is malformed", flag)
	case tok.CAHash != "" && tok.CAHash != token.HashCA(ca):
		return fmt.Errorf("the CA hash in %s is not this cluster's", flag)
	case !token.Equal(tok.Password, password):
		return fmt.Errorf("%s is not this cluster's token", flag)
	}
	return nil
}

func (id *identity) founded() error {
	next := id.state
	next.Founding = false
	return datadir.WriteJSON(id.dir.State(), next)
}

func (id *identity) issuer() pki.Issuer {
	return pki.Issuer{Authorities: &id.secrets.Authorities, Lifetime: pki.DefaultLifetime}
}

func (id *identity) saveSecrets() error {
	ca := id.secrets.ServerCA()
	return errors.Join(
		id.secrets.Save(id.dir),
		datadir.WriteFile(id.dir.Token(), []byte(token.Format(ca, token.Server, id.secrets.ServerPassword)+"\n"), 0o600),
		datadir.WriteFile(id.dir.AgentToken(), []byte(token.Format(ca, token.Agent, id.secrets.AgentPassword)+"\n"), 0o600),
	)
}

func (id *identity) loadSecrets() error {
	authorities, err := pki.LoadAuthorities(id.dir)
	if err != nil {
		return err
	}
	id.secrets.Authorities = *authorities
	if id.secrets.ServerPassword, err = readPassword(id.dir.Token()); err != nil {
		return err
	}
	id.secrets.AgentPassword, err = readPassword(id.dir.AgentToken())
	return err
}

func readPassword(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	tok, err := token.Parse(string(data), token.Server)
	if err != nil {
		return "", fmt.Errorf("%s holds no token", path)
	}
	return tok.Password, nil
}
