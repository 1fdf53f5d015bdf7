package server

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/component"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/node/payload"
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
		if err = errors.Join(err, s.ensureNodeCertificates(false)); err != nil {
			trouble.Warnf("Cannot renew certificates: %v", err)
		} else if len(issued) > 0 {
			logrus.Infof("Renewed the certificates %v", issued)
		}
	}
}

// deployComponents deploys the cluster's components at this server's start, and
// keeps them deployed while it leads.
func (s *server) deployComponents(ctx context.Context) {
	dns := component.DNS(s.kube, component.DNSValues{Image: payload.CoreDNSImage, Domain: s.cfg.Network.ClusterDomain, IPs: s.cfg.Network.ClusterDNS})
	steps := []func(context.Context) error{component.NodePolicy(s.kube).Deploy, component.CRDs(s.kube).Deploy, component.SizePolicy(s.kube).Deploy, component.FlannelAccess(s.kube).Deploy, dns.Deploy}
	if s.cfg.Disable.CoreDNS {
		steps[len(steps)-1] = dns.Destroy
	}
	var trouble logging.Once
	for deployed := false; ; {
		pause := redeployInterval
		if !deployed || s.cluster.Local.Get().Leads() {
			var err error
			for _, step := range steps {
				err = errors.Join(err, step(ctx))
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
