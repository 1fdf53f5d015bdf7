// Package addons keeps what quorate itself puts into a cluster.
//
// A Manager deploys the objects that every cluster gets: the CRD, the admission policies and CoreDNS. It also runs
// the add-ons, which are on or off for the whole cluster, and which never take over an object of the operator's.
package addons

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/addons/helmchart"
	"quorate.dev/quorate/pkg/addons/nodehosts"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// redeployInterval is how soon an edit is undone.
	redeployInterval = time.Minute
	// deployPause is the least time between two deploys, also if something keeps deleting an object.
	deployPause = time.Second
)

// An Addon is one part of what every cluster gets.
type Addon struct {
	kube.Component
	// Disabled is set if its objects are to be removed.
	Disabled bool
	// Replaced, if set, reports whether the operator runs their own in its place. It is then not deployed.
	Replaced func(context.Context) (bool, error)
}

func (a Addon) reconcile(ctx context.Context) error {
	if a.Disabled {
		return a.Destroy(ctx)
	}
	if a.Replaced != nil {
		if replaced, err := a.Replaced(ctx); replaced || err != nil {
			return err
		}
	}
	return a.Deploy(ctx)
}

// basics lists what every cluster has, in order.
func basics(clients *kube.Clients) []Addon {
	return []Addon{
		{Component: NodePolicy(clients)},
		{Component: CRDs(clients)},
		{Component: SizePolicy(clients)},
		// Also with helm-controller off: what was written meanwhile would count as an administrator's.
		{Component: Objects(clients, "helm-authors", helmchart.Policies)},
		{Component: FlannelAccess(clients)},
	}
}

// DeployBasics is for a server's start. It returns once the cluster has its basic objects, or ctx has ended.
func (m *Manager) DeployBasics(ctx context.Context) {
	Deploy(ctx, basics(m.Kube))
	if v, err := m.view.Await(ctx, func(v view) bool { return v.known }); err == nil {
		Deploy(ctx, m.dnsRows(v.dns()))
	}
}

// KeepBasics is for the leader. It keeps those objects as they should be until ctx ends.
func (m *Manager) KeepBasics(ctx context.Context) {
	wish := func() (dnsWish, <-chan struct{}) {
		v, changed := m.view.Watch()
		return v.dns(), changed
	}
	_ = run.Follow(ctx, wish, func(ctx context.Context, wish dnsWish) error { // the part returns no error
		var hosts sync.WaitGroup
		defer hosts.Wait()
		if wish != dnsRemoved {
			hosts.Go(func() { nodehosts.Keep(ctx, m.Kube) })
		}
		Deploy(ctx, m.dnsRows(wish))
		Keep(ctx, append(basics(m.Kube), m.dnsRows(wish)...))
		return nil
	})
}

// Deploy makes the cluster match the table, trying until that has worked or ctx ends.
func Deploy(ctx context.Context, table []Addon) {
	var trouble logging.Once
	_ = wait.PollUntilContextCancel(ctx, deployPause, true, func(ctx context.Context) (bool, error) {
		var err error
		for _, a := range table {
			err = errors.Join(err, a.reconcile(ctx))
		}
		if err != nil && ctx.Err() == nil {
			trouble.Warnf("Cannot deploy quorate's own objects yet: %v", err)
		}
		return err == nil, nil
	})
}

// Keep is for the leader. It deploys again as soon as an object is missing, and at each interval, until ctx ends.
func Keep(ctx context.Context, table []Addon) {
	missing := watched.NewTrigger()
	for _, a := range table {
		if !a.Disabled {
			a.OnMissing(ctx, missing.Fire)
		}
	}
	for watched.Pause(ctx, redeployInterval, missing) {
		Deploy(ctx, table)
		watched.Pause(ctx, deployPause, nil)
	}
}
