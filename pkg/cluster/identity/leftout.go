package identity

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki/token"
)

// peerTimeout bounds a call to a server that may be off.
const peerTimeout = 3 * time.Second

// ErrLeftOut says how a server comes back after a rotation that it has missed.
var ErrLeftOut = errors.New("the cluster's CAs were replaced without this server; " +
	"set its token to the full one in server/token on another server, and restart it")

// UnknownCA reports whether some of these servers answer, and none of them with a certificate from a CA that id trusts.
func (id Stored) UnknownCA(ctx context.Context, urls []string) (found bool) {
	for _, url := range urls {
		quick, cancel := context.WithTimeout(ctx, peerTimeout)
		_, err := serverapi.Certificate(quick, strings.TrimPrefix(url, "https://"), id.Secrets.Trusted(datadir.ServerCA))
		if cancel(); err == nil {
			return false
		}
		found = found || errors.As(err, new(x509.UnknownAuthorityError))
	}
	return found
}

// catchUp fetches the cluster's keys, if the server was given a full token that it does not know and they are newer than its own.
// Whatever goes wrong with that is left to the check of the token.
func (id *Stored) catchUp(ctx context.Context, cfg *config.Server, claim *datadir.Claim, urls []string) error {
	tok, _ := token.Parse(cfg.Token, token.Server)
	if own := id.Secrets; tok.CAHash == "" || own.Tokens.Knows(model.ServerToken, tok.Password) {
		return nil
	}
	for _, url := range slices.DeleteFunc(append([]string{cfg.JoinURL}, urls...), func(url string) bool { return url == "" }) {
		theirs, err := fetchSecrets(ctx, url, tok, serverapi.JoinRequest{Node: id.Node, ID: claim.ID})
		if err != nil {
			continue
		}
		if theirs.CAHashes()[0] != id.Secrets.CAHashes()[0] || theirs.Ring.Serial <= id.Secrets.Ring.Serial {
			return nil
		}
		logrus.Infof("The cluster's keys were rotated without this server; it has fetched the new ones from %s", url)
		id.Secrets = theirs
		store := state.Open(claim.Dir)
		// The keys first: a server that knows the token does not fetch them again.
		if err := store.SetKeys(theirs.Authorities); err != nil {
			return err
		}
		return store.SetTokens(theirs)
	}
	return nil
}

func fetchSecrets(ctx context.Context, url string, tok token.Token, self serverapi.JoinRequest) (model.Secrets, error) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	client, err := serverapi.NewTokenClient(ctx, url, tok)
	if err != nil {
		return model.Secrets{}, err
	}
	defer client.Close()
	admitted, err := serverapi.Admit.Call(ctx, client, url, self)
	if err != nil {
		return model.Secrets{}, fmt.Errorf("%s: %w", url, err)
	}
	return admitted.Secrets, admitted.Secrets.Validate()
}
