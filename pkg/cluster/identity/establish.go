package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/pki/token"
)

// Found gives a data dir the identity of a new cluster's first server.
func Found(ctx context.Context, cfg *config.Server, claim *datadir.Claim) (id Stored, err error) {
	id.Server = state.Server{Node: cfg.Name, Settings: NewSettings(cfg), Founding: true}
	own, err := placed(claim.Dir)
	if err != nil {
		return id, err
	}
	if id.Secrets, err = newSecrets(cfg, own); err != nil {
		return id, err
	}
	if err := listenForOldPeers(ctx, cfg.IP()); err != nil {
		return id, err
	}
	return id, id.establish(claim, model.Roster{}, own)
}

// Join gives a data dir the identity that another server has sent, unless this server's flags or binary contradict it.
func Join(cfg *config.Server, claim *datadir.Claim, admitted serverapi.Admission) (Stored, error) {
	id := Stored{state.Server{Node: cfg.Name, Settings: admitted.Settings}, admitted.Secrets}
	own, err := placed(claim.Dir)
	if err = cmp.Or(checkAdmission(cfg, admitted), err, checkPlaced(claim.Dir, own, admitted.Secrets.Authorities)); err != nil {
		return id, err
	}
	return id, id.establish(claim, admitted.Roster, own)
}

func (id Stored) establish(claim *datadir.Claim, peers model.Roster, placed pki.Signers) error {
	if err := claim.Create(); err != nil {
		return err
	}
	if err := datadir.WriteJSON(placedFile(claim.Dir), placed); err != nil {
		return err
	}
	if err := id.Secrets.Save(claim.Dir); err != nil {
		return err
	}
	if err := state.Open(claim.Dir).Establish(id.Server, peers, id.Secrets); err != nil {
		return err
	}
	return datadir.Remove(placedFile(claim.Dir))
}

func checkAdmission(cfg *config.Server, a serverapi.Admission) error {
	if err := a.Secrets.Validate(); err != nil {
		return fmt.Errorf("%s sent unusable keys (%w); check that it runs the same release", cfg.JoinURL, err)
	}
	if err := CheckClock(a.Secrets.Authorities, time.Now()); err != nil {
		return err
	}
	tok, err := token.Parse(cfg.AgentToken, token.Agent)
	if cfg.AgentToken != "" && (err != nil || !a.Secrets.Tokens.Knows(model.AgentToken, tok.Password)) {
		return errors.New("--agent-token is not this cluster's agent token; give the same as the other servers, or leave the flag out")
	}
	if err := release.Check(a.Roster.Reached(), release.Own()); err != nil {
		return fmt.Errorf("this binary cannot join: %w", err)
	}
	return CheckSettings(cfg, a.Settings)
}

// newSecrets makes the secrets of a new cluster.
func newSecrets(cfg *config.Server, own pki.Signers) (s model.Secrets, err error) {
	if cfg.Disable.Etcd {
		return s, errors.New("a server with --disable-etcd cannot be a cluster's first; give it --server, the URL of one that runs etcd")
	}
	passwords := map[model.Access]string{model.MetricsToken: token.NewPassword()}
	if passwords[model.ServerToken], err = newPassword("--token", cfg.Token); err != nil {
		return s, err
	}
	if passwords[model.AgentToken], err = newPassword("--agent-token", cfg.AgentToken); err != nil {
		return s, err
	}
	if passwords[model.AgentToken] == passwords[model.ServerToken] {
		return s, errors.New("--agent-token equals --token, so every agent could become a server; choose another, or leave it out for a random one")
	}
	s.Tokens = model.Tokens{Passwords: passwords, Generation: datadir.RandomHex(8)}
	authorities, err := keyring.Complete(own, pki.Signers{}, time.Now())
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
