package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
	"quorate.dev/quorate/pkg/watched"
)

// state ties a data dir to its cluster. It is written after the secrets, so a
// data dir without it has never run and may be filled again.
type state struct {
	Node     string             `json:"node"`
	Settings serverapi.Settings `json:"settings"`
	// Founding is set until the first member of a new cluster has run. No other
	// data dir ever founds one.
	Founding bool `json:"founding,omitempty"`
	// Reset is the cluster that a reset made, until the server has been started on it.
	Reset membership.ID `json:"reset,omitempty"`
}

// identity is which cluster a server belongs to, and the secrets that prove it.
type identity struct {
	dir         datadir.Dir
	state       state
	authorities pki.Authorities
	tokens      watched.Value[serverapi.Tokens]
	// syncing is held while tokens are read from etcd or written there.
	syncing sync.Mutex
}

// establish loads a data dir's identity, or gives it one by joining or founding a cluster.
func establish(ctx context.Context, cfg *config.Server, claim *datadir.Claim) (*identity, error) {
	folder := etcd.Folder{Dir: claim.Dir}
	id, err := loadIdentity(claim.Dir)
	switch {
	case err == nil && (!id.state.Founding || folder.HasLog()):
		return id, id.resume(ctx, cfg)
	case err != nil && !errors.Is(err, errNoIdentity):
		return nil, err
	}
	// Nobody has seen the secrets of a founding that got no further than this.
	peers, _ := datadir.ReadJSON[serverapi.Standing](claim.Peers())
	if folder.HasLog() || (len(peers.Members) > 0 && cfg.JoinURL == "") {
		return nil, fmt.Errorf("%s is missing although the data dir has belonged to a cluster; put it back, or empty the data dir and join with --server", claim.State())
	}

	id = &identity{dir: claim.Dir, state: state{Node: cfg.Name, Settings: settingsOf(cfg), Founding: cfg.JoinURL == ""}}
	var secrets serverapi.Secrets
	if !id.state.Founding {
		secrets, peers, err = apply(ctx, cfg, claim.ID)
	} else if secrets, err = newSecrets(cfg); err == nil {
		err = listenForOldPeers(ctx, cfg.IP())
	}
	if err != nil {
		return nil, err
	}
	if err := claim.Create(); err != nil {
		return nil, err
	}
	if err := errors.Join(id.adopt(secrets), datadir.WriteJSON(claim.Peers(), peers)); err != nil {
		return nil, err
	}
	return id, id.saveState()
}

var errNoIdentity = errors.New("the data dir belongs to no cluster")

func loadIdentity(dir datadir.Dir) (*identity, error) {
	id := &identity{dir: dir}
	var err error
	if id.state, err = datadir.ReadJSON[state](dir.State()); errors.Is(err, fs.ErrNotExist) {
		return nil, errNoIdentity
	} else if err != nil {
		return nil, err
	}
	authorities, err := pki.LoadAuthorities(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the cluster's keys: %w; copy that file from another server", err)
	}
	tokens, err := datadir.ReadJSON[serverapi.Tokens](dir.Tokens())
	if err != nil {
		return nil, fmt.Errorf("cannot read the cluster's tokens: %w; copy that file from another server", err)
	}
	id.authorities = *authorities
	id.tokens.Set(tokens)
	return id, nil
}

// check refuses flags that contradict the data dir.
func (id *identity) check(cfg *config.Server) error {
	if id.state.Node != cfg.Name {
		return fmt.Errorf("data dir %s belongs to Node %s, not %s; start with --node-name %s, or use an empty --data-dir", id.dir, id.state.Node, cfg.Name, id.state.Node)
	}
	id.state.Settings.SecretsEncryption = cfg.SecretsEncryption // the one that can be changed later
	return checkSettings(settingsOf(cfg), id.state.Settings)
}

func (id *identity) resume(ctx context.Context, cfg *config.Server) error {
	if err := id.check(cfg); err != nil {
		return err
	}
	if err := id.checkGiven(ctx, "--token", serverapi.ServerToken, cfg.Token); err != nil {
		return fmt.Errorf("%w; use the one in %s, or leave the flag out", err, id.dir.Token())
	}
	if err := id.checkGiven(ctx, "--agent-token", serverapi.AgentToken, cfg.AgentToken); err != nil {
		return fmt.Errorf("%w; use the one in %s, or leave the flag out", err, id.dir.AgentToken())
	}
	id.state.Reset = 0
	return errors.Join(id.saveState(), id.setTokens(id.tokens.Get()))
}

// checkGiven refuses a token on the command line that was never this cluster's.
// A server that has joined does not need it, but it shows a mix-up.
func (id *identity) checkGiven(ctx context.Context, flag string, access serverapi.Access, given string) error {
	if given == "" {
		return nil
	}
	tok, err := token.Parse(given, token.Server)
	switch tokens := id.tokens.Get(); {
	case err != nil:
		return fmt.Errorf("%s is malformed", flag)
	case tok.CAHash != "" && tok.CAHash != token.HashCA(id.authorities.ServerCA()):
		return fmt.Errorf("the CA hash in %s is not this cluster's", flag)
	case tokens.Is(access, tok.Password):
		return nil
	case tokens.Was(tok.Password):
		logrus.Infof("%s has been rotated since it was set; this server goes by its data dir, and the flag can be left out", flag)
		return nil
	}

	// It may have been rotated in while this server was off.
	wrong := fmt.Errorf("%s is not this cluster's token", flag)
	peers, _ := datadir.ReadJSON[serverapi.Standing](id.dir.Peers())
	client, err := serverapi.NewClient(id.dir)
	if err != nil || len(peers.URLs(id.state.Node)) == 0 {
		return wrong
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, present := range serverapi.CheckToken.CallAll(ctx, client, peers.URLs(id.state.Node), serverapi.Password{Access: access, Text: tok.Password}) {
		if !present {
			return wrong
		}
		return nil
	}
	logrus.Warnf("%s is not the token that this server knows, and no other server can say whether it is a newer one; going by the data dir", flag)
	return nil
}

func (id *identity) saveState() error { return datadir.WriteJSON(id.dir.State(), id.state) }

func (id *identity) founded() error {
	next := id.state
	next.Founding = false
	return datadir.WriteJSON(id.dir.State(), next)
}

func (id *identity) issuer() pki.Issuer {
	return pki.Issuer{Authorities: &id.authorities, Lifetime: pki.DefaultLifetime}
}

func (id *identity) secrets() serverapi.Secrets {
	return serverapi.Secrets{Authorities: id.authorities, Tokens: id.tokens.Get()}
}

func (id *identity) adopt(secrets serverapi.Secrets) error {
	id.authorities = secrets.Authorities
	return errors.Join(id.authorities.Save(id.dir), id.setTokens(secrets.Tokens))
}

// setTokens takes new tokens, and writes the files in which operators find them.
func (id *identity) setTokens(t serverapi.Tokens) error {
	ca := id.authorities.ServerCA()
	id.tokens.Set(t)
	return errors.Join(
		datadir.WriteJSON(id.dir.Tokens(), t),
		datadir.WriteFile(id.dir.Token(), []byte(token.Format(ca, token.Server, t.Passwords[serverapi.ServerToken])+"\n"), 0o600),
		datadir.WriteFile(id.dir.AgentToken(), []byte(token.Format(ca, token.Agent, t.Passwords[serverapi.AgentToken])+"\n"), 0o600),
		datadir.WriteFile(id.dir.MetricsToken(), []byte(t.Passwords[serverapi.MetricsToken]+"\n"), 0o600),
	)
}
