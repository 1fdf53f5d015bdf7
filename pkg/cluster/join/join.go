// Package join is how a host that has only --server and a token first calls a cluster.
package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki/token"
)

// Call calls a route at --server with the token, until there is an answer or ctx ends.
func Call[In, Out any](ctx context.Context, cfg *config.Node, route serverapi.Route[In, Out], in In) (out Out, err error) {
	user, file := token.Server, "server/token"
	if route.Access == model.AgentToken {
		user, file = token.Agent, "server/agent-token"
	}
	if cfg.JoinURL == "" || cfg.Token == "" {
		return out, fmt.Errorf("joining needs --server and a token; give --token or --token-file, from %s in a server's data dir", file)
	}
	tok, err := token.Parse(cfg.Token, user)
	if err != nil {
		return out, err
	}
	where := cfg.JoinURL
	if cfg.JoinNote != "" {
		where += " (" + cfg.JoinNote + ")"
	}
	var trouble logging.Once
	err = wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		client, err := serverapi.NewTokenClient(ctx, cfg.JoinURL, tok)
		if err == nil {
			defer client.Close()
			out, err = route.Call(ctx, client, cfg.JoinURL, in)
		}
		if err == nil {
			return true, nil
		} else if serverapi.Final(err) {
			return false, fmt.Errorf("cannot join %s: %w", where, err)
		}
		text := fmt.Sprintf("cannot reach %s, retrying: %v", where, err)
		if errors.As(err, new(*serverapi.Error)) {
			text = fmt.Sprintf("%s cannot admit this host yet, retrying: %v", where, err)
		}
		trouble.Warnf("Joining: %s", text)
		process.NotifyStatus(text)
		return false, nil
	})
	return out, err
}

// WarnIfUnpinned says so if the host has joined with a bare password.
func WarnIfUnpinned(cfg *config.Node) {
	if tok, _ := token.Parse(cfg.Token, token.Server); tok.CAHash == "" {
		logrus.Warn("The token is a bare password, so the cluster's CA was not pinned; the full token from a server's data dir is safer on networks that you do not trust")
	}
}
