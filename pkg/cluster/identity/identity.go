// Package identity is which cluster a server belongs to, and the keys and tokens that prove it.
//
// A server gets its identity once, by founding a cluster or by being admitted to one, and
// checks its flags against it at every later start. Only the tokens change while it runs: keys that are rotated apply from its next start.
package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
)

// Stored is an identity as the data dir holds it.
type Stored struct {
	state.Server
	Secrets model.Secrets
}

// ErrNone means that no server has run in a data dir.
var ErrNone = errors.New("the data dir belongs to no cluster")

// Load reads the keys that go with a data dir's state files.
func Load(dir datadir.Dir, own state.Contents) (Stored, error) {
	if !own.Established {
		return Stored{}, ErrNone
	}
	authorities, err := pki.LoadAuthorities(dir)
	if err != nil {
		return Stored{}, fmt.Errorf("cannot read the cluster's keys: %w; copy that file from another server, or restore a backup", err)
	}
	return Stored{own.Server, model.Secrets{Authorities: *authorities, Tokens: own.Tokens}}, nil
}

// Read is Load for a caller that has not read the state files.
func Read(dir datadir.Dir) (Stored, error) {
	own, err := state.Open(dir).Read()
	if err != nil {
		return Stored{}, err
	}
	return Load(dir, own)
}

// Issuer returns what signs certificates with the cluster's CAs.
func (id Stored) Issuer() pki.Issuer {
	return pki.Issuer{Authorities: &id.Secrets.Authorities, Lifetime: pki.DefaultLifetime}
}

// Resume returns the identity of a server that has run before, unless its flags or its clock contradict it.
func Resume(ctx context.Context, cfg *config.Server, claim *datadir.Claim, own state.Contents) (Stored, error) {
	dir := claim.Dir
	id, err := Load(dir, own)
	if err != nil {
		return id, err
	}
	if err := CheckFlags(&id.Server, cfg); err != nil {
		return id, err
	}
	// In this order, as the CAs that it has missed the end of may have expired since.
	if err := id.catchUp(ctx, cfg, claim, own.Peers.URLs(id.Node)); err != nil {
		return id, err
	}
	if err := CheckClock(id.Secrets.Authorities, time.Now()); err != nil {
		return id, err
	}
	ask := func(p model.Password) (bool, bool) { return askPeers(ctx, dir, own.Peers.URLs(id.Node), p) }
	if err := id.checkGiven("--token", model.ServerToken, cfg.Token, ask); err != nil {
		return id, fmt.Errorf("%w; use the one in %s, or leave the flag out", err, dir.Token())
	}
	if err := id.checkGiven("--agent-token", model.AgentToken, cfg.AgentToken, ask); err != nil {
		return id, fmt.Errorf("%w; use the one in %s, or leave the flag out", err, dir.AgentToken())
	}
	if datadir.Exists(dir.Keyring()) {
		if err := id.Secrets.Save(dir); err != nil {
			return id, err
		}
	}
	store := state.Open(dir)
	return id, cmp.Or(store.Started(id.Settings), store.SetTokens(id.Secrets))
}

// checkGiven refuses a token on the command line that was never this cluster's. A server that
// has joined does not need it, but it shows a mix-up. ask finds out whether other servers know it.
func (id Stored) checkGiven(flag string, access model.Access, given string, ask func(model.Password) (known, answered bool)) error {
	if given == "" {
		return nil
	}
	tok, err := token.Parse(given, token.Server)
	switch tokens := id.Secrets.Tokens; {
	case err != nil:
		return fmt.Errorf("%s is malformed", flag)
	case tokens.Was(tok.Password): // in a copy, it is the source's and pins another CA
		logrus.Infof("%s has been rotated since it was set; this server goes by its data dir, and the flag can be left out", flag)
		return nil
	case !id.Secrets.Matches(tok):
		return fmt.Errorf("the CA hash in %s is not this cluster's, or is from a rotation that no server in reach confirms", flag)
	case tokens.Is(access, tok.Password):
		return nil
	}
	// It may have been rotated in while this server was off.
	switch known, answered := ask(model.Password{Access: access, Text: tok.Password}); {
	case !answered:
		logrus.Warnf("%s is not the token that this server knows, and no other server can say whether it is a newer one; going by the data dir", flag)
	case !known:
		return fmt.Errorf("%s is not this cluster's token", flag)
	}
	return nil
}

// askPeers answers for the others if there are none: then no rotation can have been missed.
func askPeers(ctx context.Context, dir datadir.Dir, urls []string, p model.Password) (known, answered bool) {
	client, err := serverapi.NewClient(dir)
	if err != nil || len(urls) == 0 {
		return false, true
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, known := range serverapi.CheckToken.CallAll(ctx, client, urls, p) {
		return known, true
	}
	return false, false
}
