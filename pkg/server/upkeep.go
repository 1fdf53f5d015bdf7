package server

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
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
	// deployPause is the least time between two deploys, also if something keeps deleting an object.
	deployPause = time.Second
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

// deployComponents deploys the cluster's components at this server's start. While it leads, it
// deploys them again as soon as an object is deleted, and at each interval, which undoes edits.
func (s *server) deployComponents(ctx context.Context) {
	kept := []component.Component{
		component.NodePolicy(s.kube), component.CRDs(s.kube), component.SizePolicy(s.kube), component.FlannelAccess(s.kube),
	}
	dns := component.DNS(s.kube, component.DNSValues{
		Image: payload.CoreDNSImage, Domain: s.cfg.Network.ClusterDomain, IPs: s.cfg.Network.ClusterDNS,
	})
	if !s.cfg.Disable.CoreDNS {
		kept = append(kept, dns)
	}
	deploy := func() (err error) {
		for _, c := range kept {
			err = errors.Join(err, c.Deploy(ctx))
		}
		if s.cfg.Disable.CoreDNS {
			err = errors.Join(err, dns.Destroy(ctx))
		}
		return err
	}
	// missing stays set on a follower, in case it becomes the leader before the object is back.
	var missing atomic.Bool
	watch := sync.OnceFunc(func() {
		for _, c := range kept {
			component.OnMissing(ctx, c, func() { missing.Store(true) })
		}
	})
	var trouble logging.Once
	var due time.Time
	for deployed := false; ; {
		if !deployed || s.cluster.Local.Get().Leads() && (missing.Swap(false) || time.Now().After(due)) {
			err := deploy()
			if deployed, due = err == nil, time.Now().Add(redeployInterval); !deployed && ctx.Err() == nil {
				trouble.Warnf("Cannot deploy quorate's own objects yet: %v", err)
			}
			watch()
		}
		if !watched.Pause(ctx, deployPause, nil) {
			return
		}
	}
}
