package identity

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/nodecert"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/pki"
)

const renewInterval = 10 * time.Second

// Renew reissues a server's certificates when they are due, until ctx ends. All their users read them afresh.
func Renew(ctx context.Context, cfg *config.Server, issuer pki.Issuer) {
	watched.Pause(ctx, renewInterval, nil) // the start has just issued them
	run.Loop{Name: "renew certificates", Every: renewInterval}.Run(ctx, func(context.Context) error {
		issued, err := controlplane.New(cfg).EnsureCredentials(issuer, time.Now())
		if !cfg.Disable.Agent && nodecert.Due(&cfg.Node, time.Now()) {
			err = errors.Join(err, IssueToOwnNode(cfg, issuer))
		}
		if err == nil && len(issued) > 0 {
			logrus.Infof("Renewed the certificates %v", issued)
		}
		return err
	})
}

// IssueToOwnNode writes the certificates with which a server runs Pods. Its name needs no password.
func IssueToOwnNode(cfg *config.Server, issuer pki.Issuer) error {
	_, err := nodecert.Obtain(&cfg.Node, func(r serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		return nodecert.Issue(issuer, r, time.Now())
	})
	return err
}
