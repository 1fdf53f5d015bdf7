package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

// tokenInterval is how soon a rotation reaches the token files. Admission does not wait for it.
const tokenInterval = 5 * time.Second

// syncTokens takes the tokens that etcd holds, or in a new cluster puts the secrets there.
func (s *server) syncTokens(ctx context.Context) error {
	return s.withTokens(ctx, func(int64) error { return nil })
}

// withTokens runs then while this server's tokens are those of a revision of the record.
func (s *server) withTokens(ctx context.Context, then func(revision int64) error) error {
	id := s.identity
	id.syncing.Lock()
	defer id.syncing.Unlock()
	stored, err := cluster.BootstrapRecord.Get(ctx, s.cluster.Etcd)
	if err != nil {
		return err
	}
	if stored.Revision == 0 {
		return s.storeTokens(ctx, 0, id.tokens.Get())
	}
	if own := id.tokens.Get(); stored.Value.Generation != own.Generation {
		tokens, err := stored.Value.OpenTokens(id.authorities.CAs[datadir.EtcdPeerCA].Key)
		if err != nil {
			return fmt.Errorf("read the cluster's tokens: %w", err)
		}
		if merged := state.MergeTokens(tokens, own); merged.Generation != tokens.Generation {
			logrus.Warn("A restore has brought back tokens from before a rotation; putting the newer ones back in force")
			if err := s.storeTokens(ctx, stored.Revision, merged); err != nil {
				return err
			}
			if stored, err = cluster.BootstrapRecord.Get(ctx, s.cluster.Etcd); err != nil || stored.Value.Generation != merged.Generation {
				return cmp.Or(err, cluster.ErrConflict)
			}
			return then(stored.Revision)
		}
		logrus.Info("A token has been rotated; updating the token files")
		if err := id.setTokens(tokens); err != nil {
			return err
		}
	}
	return then(stored.Revision)
}

func (s *server) storeTokens(ctx context.Context, revision int64, t serverapi.Tokens) error {
	sealed, err := cluster.Sealed{Secrets: serverapi.Secrets{Authorities: s.identity.authorities, Tokens: t}, Settings: s.identity.state.Settings}.Seal()
	if err == nil {
		err = cluster.BootstrapRecord.Swap(ctx, s.cluster.Etcd, revision, sealed)
	}
	if err != nil {
		return err
	}
	return s.identity.setTokens(t)
}

func (s *server) followTokens(ctx context.Context) {
	var trouble logging.Once
	for watched.Pause(ctx, tokenInterval, nil) {
		if s.enrolled.Get() && s.cluster.Seen.Get().Serving {
			if err := s.syncTokens(ctx); err != nil && ctx.Err() == nil {
				trouble.Warnf("Cannot check for rotated tokens: %v", err)
			}
		}
	}
}

// freshTokens asks a quorum, so that a server that has missed a rotation admits nobody with the old token.
func (s *server) freshTokens(ctx context.Context) (serverapi.Tokens, error) {
	if !s.enrolled.Get() || !s.cluster.Seen.Get().Serving {
		return serverapi.Tokens{}, errors.New("it is still starting, or has no etcd quorum")
	}
	err := s.syncTokens(ctx)
	return s.identity.tokens.Get(), err
}

func (s *server) verifyToken(ctx context.Context, access serverapi.Access, caller serverapi.Caller) error {
	password := caller.Password
	if access == serverapi.NodePassword {
		return s.passwords.Verify(ctx, caller.User, password)
	}
	if access == serverapi.MetricsToken { // metrics matter most when there is no quorum
		if s.identity.tokens.Get().Is(access, password) {
			return nil
		}
		return serverapi.Errorf(http.StatusUnauthorized, "the token is wrong; use the one in server/metrics-token in a server's data dir")
	}
	switch tokens, err := s.freshTokens(ctx); {
	case err != nil:
		return err
	case tokens.Is(access, password), tokens.Is(serverapi.ServerToken, password):
		return nil
	case tokens.Is(serverapi.AgentToken, password):
		return serverapi.Errorf(http.StatusUnauthorized, "that is the agent token, which admits no server; use the one in server/token")
	case access == serverapi.AgentToken:
		return serverapi.Errorf(http.StatusUnauthorized, "the token is wrong; copy it from server/agent-token in a server's data dir")
	}
	return serverapi.Errorf(http.StatusUnauthorized, "the token is wrong; copy it from server/token in a server's data dir")
}

func (s *server) isPresentToken(ctx context.Context, p serverapi.Password) (bool, error) {
	tokens, err := s.freshTokens(ctx)
	return tokens.Knows(p.Access, p.Text), err
}

func (s *server) rotateToken(ctx context.Context, p serverapi.Password) (none, error) {
	if _, err := s.freshTokens(ctx); err != nil {
		return none{}, err
	}
	return none{}, s.withTokens(ctx, func(revision int64) error {
		tokens := s.identity.tokens.Get()
		if _, known := tokens.Passwords[p.Access]; !known || p.Text == "" {
			return serverapi.Errorf(http.StatusBadRequest, "name the server, agent or metrics token, and give a password")
		}
		if tokens.Is(p.Access, p.Text) { // a rerun
			return nil
		}
		for access := range tokens.Passwords {
			if tokens.Knows(access, p.Text) {
				return serverapi.Errorf(http.StatusBadRequest, "that password is or was one of this cluster's tokens; choose a new one")
			}
		}
		return s.storeTokens(ctx, revision, tokens.Rotated(p))
	})
}
