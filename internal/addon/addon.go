// Package addon keeps what quorate itself puts into a cluster.
//
// Table has the objects that every cluster gets: the CRD, the admission policies and CoreDNS. A Manager runs
// the add-ons, which are on or off for the whole cluster, and which never take over an object of the operator's.
package addon

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/component"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/node/payload"
	"quorate.dev/quorate/pkg/watched"
)

const (
	// redeployInterval is how soon an edit is undone.
	redeployInterval = time.Minute
	// deployPause is the least time between two deploys, also if something keeps deleting an object.
	deployPause = time.Second
)

// An Addon is one row of the table.
type Addon struct {
	component.Component
	// Disabled is set if its objects are to be removed.
	Disabled bool
}

// Table lists all that a server with these settings keeps deployed, in order.
func Table(cfg *config.Server, clients *kube.Clients) []Addon {
	dns := component.DNSValues{Image: payload.CoreDNSImage, Domain: cfg.Network.ClusterDomain, IPs: cfg.Network.ClusterDNS}
	return []Addon{
		{Component: component.NodePolicy(clients)},
		{Component: component.CRDs(clients)},
		{Component: component.SizePolicy(clients)},
		{Component: component.FlannelAccess(clients)},
		{Component: component.DNS(clients, dns), Disabled: cfg.Disable.CoreDNS},
	}
}

// Deploy makes the cluster match the table, trying until that has worked or ctx ends.
func Deploy(ctx context.Context, table []Addon) {
	var trouble logging.Once
	_ = wait.PollUntilContextCancel(ctx, deployPause, true, func(ctx context.Context) (bool, error) {
		var err error
		for _, a := range table {
			if a.Disabled {
				err = errors.Join(err, a.Destroy(ctx))
			} else {
				err = errors.Join(err, a.Deploy(ctx))
			}
		}
		if err != nil && ctx.Err() == nil {
			trouble.Warnf("Cannot deploy quorate's own objects yet: %v", err)
		}
		return err == nil, nil
	})
}

// Keep is for the leader. It deploys again as soon as an object is missing, and at each interval, until ctx ends.
func Keep(ctx context.Context, table []Addon) {
	missing := watched.NewBell()
	for _, a := range table {
		if !a.Disabled {
			component.OnMissing(ctx, a.Component, missing.Ring)
		}
	}
	for watched.Pause(ctx, redeployInterval, missing) {
		Deploy(ctx, table)
		watched.Pause(ctx, deployPause, nil)
	}
}
