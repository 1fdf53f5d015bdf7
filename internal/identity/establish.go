package identity

import (
	"context"
	"errors"
	"fmt"
	"time"

	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// Found gives a data dir the identity of a new cluster's first server.
func Found(ctx context.Context, cfg *config.Server, claim *datadir.Claim) (id Stored, err error) {
	id.Server = state.Server{Node: cfg.Name, Settings: SettingsOf(cfg), Founding: true}
	if id.Secrets, err = newSecrets(cfg); err != nil {
		return id, err
	}
	if err := listenForOldPeers(ctx, cfg.IP()); err != nil {
		return id, err
	}
	return id, id.establish(claim, serverapi.Standing{})
}

// Join gives a data dir the identity that another server has sent, unless this server's flags or binary contradict it.
func Join(cfg *config.Server, claim *datadir.Claim, admitted serverapi.Admission) (Stored, error) {
	id := Stored{state.Server{Node: cfg.Name, Settings: admitted.Settings}, admitted.Secrets}
	if err := checkAdmission(cfg, admitted); err != nil {
		return id, err
	}
	return id, id.establish(claim, admitted.Standing)
}

func (id Stored) establish(claim *datadir.Claim, peers serverapi.Standing) error {
	if err := claim.Create(); err != nil {
		return err
	}
	if err := id.Secrets.Save(claim.Dir); err != nil {
		return err
	}
	return state.Open(claim.Dir).Establish(id.Server, peers, id.Secrets)
}

func checkAdmission(cfg *config.Server, a serverapi.Admission) error {
	if err := a.Secrets.Validate(); err != nil {
		return fmt.Errorf("%s sent unusable keys (%w); check that it runs the same release", cfg.JoinURL, err)
	}
	if err := CheckClock(a.Secrets.Authorities, time.Now()); err != nil {
		return err
	}
	tok, err := token.Parse(cfg.AgentToken, token.Agent)
	if cfg.AgentToken != "" && (err != nil || !a.Secrets.Tokens.Knows(serverapi.AgentToken, tok.Password)) {
		return errors.New("--agent-token is not this cluster's agent token; give the same as the other servers, or leave the flag out")
	}
	if err := release.Check(a.Standing.Reached(), release.Own()); err != nil {
		return fmt.Errorf("this binary cannot join: %w", err)
	}
	return CheckSettings(SettingsOf(cfg), a.Settings)
}

// newSecrets makes the secrets of a new cluster.
func newSecrets(cfg *config.Server) (s serverapi.Secrets, err error) {
	if cfg.Disable.Etcd {
		return s, errors.New("a server with --disable-etcd cannot be a cluster's first; give it --server, the URL of one that runs etcd")
	}
	passwords := map[serverapi.Access]string{serverapi.MetricsToken: token.NewPassword()}
	if passwords[serverapi.ServerToken], err = newPassword("--token", cfg.Token); err != nil {
		return s, err
	}
	if passwords[serverapi.AgentToken], err = newPassword("--agent-token", cfg.AgentToken); err != nil {
		return s, err
	}
	if passwords[serverapi.AgentToken] == passwords[serverapi.ServerToken] {
		return s, errors.New("--agent-token equals --token, so every agent could become a server; choose another, or leave it out for a random one")
	}
	s.Tokens = serverapi.Tokens{Passwords: passwords, Generation: datadir.RandomHex(8)}
	authorities, err := pki.NewAuthorities(time.Now())
	if err == nil {
		s.Authorities = *authorities
	}
	return s, err
}

func newPassword(flag, given string) (string, error) {
	if given == "" {
		return token.NewPassword(), nil
	}
	tok, err := token.Parse(given, token.Server)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	if tok.CAHash != "" {
		return "", fmt.Errorf("%s pins the CA of a cluster that exists already, and this would found another; add --server to join that one, or give a plain password", flag)
	}
	return tok.Password, nil
}
