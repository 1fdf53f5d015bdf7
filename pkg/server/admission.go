package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
	"quorate.dev/quorate/pkg/watched"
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
func apply(ctx context.Context, cfg *config.Server, id string) (serverapi.Secrets, serverapi.Standing, error) {
	admission, tok, err := awaitAdmission(ctx, cfg, id)
	if err == nil {
		err = checkAdmission(cfg, admission)
	}
	if err == nil && tok.CAHash == "" {
		logrus.Warnf("The token is a bare password, so the cluster's CA was not pinned; the full token in server/token is safer on networks that you do not trust")
	}
	return admission.Secrets, admission.Standing, err
}

func awaitAdmission(ctx context.Context, cfg *config.Server, id string) (a serverapi.Admission, tok token.Token, err error) {
	if cfg.Token == "" {
		return a, tok, errors.New("--server needs a token; give --token or --token-file, from server/token in a server's data dir")
	}
	if tok, err = token.Parse(cfg.Token, token.Server); err != nil {
		return a, tok, err
	}
	where := cfg.JoinURL
	if cfg.JoinNote != "" {
		where += " (" + cfg.JoinNote + ")"
	}
	var trouble logging.Once
	for {
		var client *serverapi.Client
		if client, err = serverapi.NewTokenClient(ctx, cfg.JoinURL, tok); err == nil {
			a, err = serverapi.Admit.Call(ctx, client, cfg.JoinURL, serverapi.Application{Node: cfg.Name, ID: id})
			client.Close()
		}
		if err == nil {
			return a, tok, nil
		} else if serverapi.Final(err) {
			return a, tok, fmt.Errorf("cannot join %s: %w", where, err)
		}
		text := fmt.Sprintf("cannot reach %s, retrying: %v", where, err)
		if errors.As(err, new(*serverapi.Error)) {
			text = fmt.Sprintf("%s cannot admit this server yet, retrying: %v", where, err)
		}
		trouble.Warnf("Joining: %s", text)
		notifyStatus(text)
		if !watched.Pause(ctx, 500*time.Millisecond, nil) {
			return a, tok, ctx.Err()
		}
	}
}

func checkAdmission(cfg *config.Server, a serverapi.Admission) error {
	if err := a.Secrets.Validate(); err != nil {
		return fmt.Errorf("%s sent unusable keys (%w); check that it runs the same release", cfg.JoinURL, err)
	}
	if tok, err := token.Parse(cfg.AgentToken, token.Agent); cfg.AgentToken != "" && (err != nil || !a.Secrets.Tokens.Knows(serverapi.AgentToken, tok.Password)) {
		return errors.New("--agent-token is not this cluster's agent token; give the same as the other servers, or leave the flag out")
	}
	return checkSettings(settingsOf(cfg), a.Settings)
}

func settingsOf(cfg *config.Server) serverapi.Settings {
	n := cfg.Network
	return serverapi.Settings{
		ClusterCIDRs: n.ClusterCIDRs, ServiceCIDRs: n.ServiceCIDRs, ClusterDNS: n.ClusterDNS,
		ClusterDomain: n.ClusterDomain, NodePortRange: n.NodePortRange,
	}
}

// checkSettings names every setting in which this server differs from its cluster.
func checkSettings(own, cluster serverapi.Settings) error {
	var have, want []string
	ownFlags := settingsAsFlags(own)
	for i, flag := range settingsAsFlags(cluster) {
		if ownFlags[i] != flag {
			have, want = append(have, ownFlags[i]), append(want, flag)
		}
	}
	if len(want) == 0 {
		return nil
	}
	return fmt.Errorf("this server has %s, and all servers must match; start it with %s", strings.Join(have, " "), strings.Join(want, " "))
}

func settingsAsFlags(s serverapi.Settings) []string {
	return []string{
		"--cluster-cidr=" + controlplane.Join(s.ClusterCIDRs),
		"--service-cidr=" + controlplane.Join(s.ServiceCIDRs),
		"--cluster-dns=" + controlplane.Join(s.ClusterDNS),
		"--cluster-domain=" + s.ClusterDomain,
		"--service-node-port-range=" + s.NodePortRange,
	}
}
