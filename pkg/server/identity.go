package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
	"quorate.dev/quorate/pkg/watched"
)

// identity is which cluster a server belongs to, and the secrets that prove it.
type identity struct {
	dir         datadir.Dir
	state       state.Server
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
	case err != nil && !errors.Is(err, state.ErrNoIdentity):
		return nil, err
	}
	// Nobody has seen the secrets of a founding that got no further than this.
	peers, _ := state.Peers(claim.Dir)
	if folder.HasLog() || (len(peers.Members) > 0 && cfg.JoinURL == "") {
		return nil, fmt.Errorf("%s is missing although the data dir has belonged to a cluster; put it back, or empty the data dir and join with --server", claim.State())
	}

	id = &identity{dir: claim.Dir, state: state.Server{Node: cfg.Name, Settings: state.SettingsOf(cfg), Founding: cfg.JoinURL == ""}}
	var secrets serverapi.Secrets
	if !id.state.Founding {
		var admitted serverapi.Admission
		admitted, err = apply(ctx, cfg, claim.ID)
		secrets, peers, id.state.Settings.CopyOf = admitted.Secrets, admitted.Standing, admitted.Settings.CopyOf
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

func loadIdentity(dir datadir.Dir) (*identity, error) {
	stored, err := state.Load(dir)
	if err != nil {
		return nil, err
	}
	id := &identity{dir: dir, state: stored.Server, authorities: stored.Secrets.Authorities}
	id.tokens.Set(stored.Secrets.Tokens)
	return id, nil
}

func (id *identity) resume(ctx context.Context, cfg *config.Server) error {
	if err := cmp.Or(id.state.Check(cfg), state.CheckClock(id.authorities, time.Now())); err != nil {
		return err
	}
	if err := id.checkGiven(ctx, "--token", serverapi.ServerToken, cfg.Token); err != nil {
		return fmt.Errorf("%w; use the one in %s, or leave the flag out", err, id.dir.Token())
	}
	if err := id.checkGiven(ctx, "--agent-token", serverapi.AgentToken, cfg.AgentToken); err != nil {
		return fmt.Errorf("%w; use the one in %s, or leave the flag out", err, id.dir.AgentToken())
	}
	id.state.Reset, id.state.Restored = 0, ""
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
	case tokens.Was(tok.Password): // in a copy, it is the source's and pins another CA
		logrus.Infof("%s has been rotated since it was set; this server goes by its data dir, and the flag can be left out", flag)
		return nil
	case tok.CAHash != "" && tok.CAHash != token.HashCA(id.authorities.ServerCA()):
		return fmt.Errorf("the CA hash in %s is not this cluster's", flag)
	case tokens.Is(access, tok.Password):
		return nil
	}

	// It may have been rotated in while this server was off.
	wrong := fmt.Errorf("%s is not this cluster's token", flag)
	peers, _ := state.Peers(id.dir)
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

func (id *identity) saveState() error { return id.state.Save(id.dir) }

func (id *identity) founded() error {
	next := id.state
	next.Founding = false
	return next.Save(id.dir)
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
	id.tokens.Set(t)
	return state.SaveTokens(id.dir, id.secrets())
}
