package identity

import (
	"context"
	"net/http"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// Verify returns nil if a password gives access.
func (k *SecretsSync) Verify(ctx context.Context, access model.Access, password string) error {
	refuse := func(message string) error { return serverapi.Errorf(http.StatusUnauthorized, "%s", message) }
	if access == model.MetricsToken { // metrics matter most when there is no quorum
		if k.Secrets().Tokens.Is(access, password) {
			return nil
		}
		return refuse("the token is wrong; use the one in server/metrics-token in a server's data dir")
	}
	secrets, err := k.Fresh(ctx)
	switch tokens := secrets.Tokens; {
	case err != nil:
		return err
	case tokens.Is(access, password), tokens.Is(model.ServerToken, password):
		return nil
	case tokens.Is(model.AgentToken, password):
		return refuse("that is the agent token, which admits no server; use the one in server/token")
	case access == model.AgentToken:
		return refuse("the token is wrong; copy it from server/agent-token in a server's data dir")
	}
	return refuse("the token is wrong; copy it from server/token in a server's data dir")
}

// Knows reports whether a password is or was one of the cluster's.
func (k *SecretsSync) Knows(ctx context.Context, p model.Password) (bool, error) {
	secrets, err := k.Fresh(ctx)
	return secrets.Tokens.Knows(p.Access, p.Text), err
}

// Rotate replaces one token on all servers.
func (k *SecretsSync) Rotate(ctx context.Context, p model.Password) error {
	return k.Change(ctx, func(s model.Secrets) (model.Secrets, error) {
		if _, known := s.Tokens.Passwords[p.Access]; !known || p.Text == "" {
			return s, serverapi.Errorf(http.StatusBadRequest, "name the server, agent or metrics token, and give a password")
		}
		if s.Tokens.Is(p.Access, p.Text) { // a rerun
			return s, nil
		}
		// A certificate from the old CA would do to choose the token, and with it to fetch the new keys.
		if s.Ring.CAPhase != "" || k.id.Secrets.Ring.Spare.CAs != nil {
			return s, serverapi.Errorf(http.StatusConflict, "the CAs are being rotated, which has replaced all tokens already; finish or abort that first")
		}
		for access := range s.Tokens.Passwords {
			if s.Tokens.Knows(access, p.Text) {
				return s, serverapi.Errorf(http.StatusBadRequest, "that password is or was one of this cluster's tokens; choose a new one")
			}
		}
		s.Tokens = s.Tokens.Rotated(p)
		return s, nil
	})
}
