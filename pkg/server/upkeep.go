package server

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/component"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/watched"
)

const (
	certificateInterval = 10 * time.Second
	redeployInterval    = time.Minute
)

// renewCertificates reissues those that are due. All their users read them afresh.
func (s *server) renewCertificates(ctx context.Context) {
	var trouble logging.Once
	for watched.Pause(ctx, certificateInterval, nil) {
		issued, err := s.plane.EnsureCredentials(s.identity.issuer(), time.Now())
		if err != nil {
			trouble.Warnf("Cannot renew certificates: %v", err)
		} else if len(issued) > 0 {
			logrus.Infof("Renewed the certificates %v", issued)
		}
	}
}

// deployComponents deploys the cluster's components at this server's start, and
// keeps them deployed while it leads.
func (s *server) deployComponents(ctx context.Context) {
	components := []component.Component{component.NodePolicy(s.kube), component.CRDs(s.kube)}
	var trouble logging.Once
	for deployed := false; ; {
		pause := redeployInterval
		if !deployed || s.cluster.Local.Get().Leads() {
			var err error
			for _, c := range components {
				err = errors.Join(err, c.Deploy(ctx))
			}
			if deployed = err == nil; !deployed && ctx.Err() == nil {
				trouble.Warnf("Cannot deploy quorate's own objects yet: %v", err)
				pause = time.Second
			}
		}
		if !watched.Pause(ctx, pause, nil) {
			return
		}
	}
}
