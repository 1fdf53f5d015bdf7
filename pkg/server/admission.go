package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"quorate.dev/quorate/internal/admission"
	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/join"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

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

// apply asks the server at --server for admission until it gets an answer.
func apply(ctx context.Context, cfg *config.Server, id string) (serverapi.Admission, error) {
	application := admission.Application{
		Application: serverapi.Application{Node: cfg.Name, ID: id}, Hosts: servedHosts(controlplane.New(cfg)),
	}
	reply, err := join.Call(ctx, &cfg.Node, admission.Admit, application)
	if err == nil {
		err = checkAdmission(cfg, reply)
	}
	if err == nil {
		join.WarnIfUnpinned(&cfg.Node)
	}
	return reply, err
}

func checkAdmission(cfg *config.Server, a serverapi.Admission) error {
	if err := a.Secrets.Validate(); err != nil {
		return fmt.Errorf("%s sent unusable keys (%w); check that it runs the same release", cfg.JoinURL, err)
	}
	if err := state.CheckClock(a.Secrets.Authorities, time.Now()); err != nil {
		return err
	}
	if tok, err := token.Parse(cfg.AgentToken, token.Agent); cfg.AgentToken != "" && (err != nil || !a.Secrets.Tokens.Knows(serverapi.AgentToken, tok.Password)) {
		return errors.New("--agent-token is not this cluster's agent token; give the same as the other servers, or leave the flag out")
	}
	if err := release.Check(a.Standing.Reached(), release.Own()); err != nil {
		return fmt.Errorf("this binary cannot join: %w", err)
	}
	return state.CheckSettings(state.SettingsOf(cfg), a.Settings)
}
