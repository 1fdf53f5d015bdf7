package identity

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/cluster/nodecert"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/pki"
)

const renewInterval = 10 * time.Second

// Renew reissues a server's certificates when they are due, until ctx ends. All their users read them afresh.
func Renew(ctx context.Context, cfg *config.Server, issuer pki.Issuer) {
	var trouble logging.Once
	_ = wait.PollUntilContextCancel(ctx, renewInterval, false, func(context.Context) (bool, error) {
		issued, err := controlplane.New(cfg).EnsureCredentials(issuer, time.Now())
		if !cfg.Disable.Agent && nodecert.Due(&cfg.Node, time.Now()) {
			err = errors.Join(err, IssueToOwnNode(cfg, issuer))
		}
		if err != nil {
			trouble.Warnf("Cannot renew certificates: %v", err)
		} else if len(issued) > 0 {
			logrus.Infof("Renewed the certificates %v", issued)
		}
		return false, nil
	})
}

// IssueToOwnNode writes the certificates with which a server runs Pods. Its name needs no password.
func IssueToOwnNode(cfg *config.Server, issuer pki.Issuer) error {
	_, err := nodecert.Obtain(&cfg.Node, func(r serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		return nodecert.Issue(issuer, r, time.Now())
	})
	return err
}
