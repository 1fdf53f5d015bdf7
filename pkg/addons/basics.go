package addons

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/addons/coredns"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
)

const (
	// redeployInterval is how soon an edit is undone.
	redeployInterval = time.Minute
	// deployPause is the least time between two deploys, also if something keeps deleting an object.
	deployPause = time.Second
)

// A step puts one set of objects in place. It can be run twice.
type step = func(context.Context) error

// DeployBasics is for a server's start. It returns once the cluster has its basic objects, or ctx has ended.
func (m *Manager) DeployBasics(ctx context.Context) {
	deploy(ctx, applying(m.basics())...)
	if v, err := m.view.Await(ctx, func(v view) bool { return v.known }); err == nil {
		deploy(ctx, func(ctx context.Context) error { return m.reconcileDNS(ctx, v.dns()) })
	}
}

// KeepBasics is for the leader. It keeps those objects as they should be until ctx ends.
func (m *Manager) KeepBasics(ctx context.Context) {
	wish := func() (dnsWish, <-chan struct{}) {
		v, changed := m.view.Watch()
		return v.dns(), changed
	}
	_ = run.Follow(ctx, wish, func(ctx context.Context, wish dnsWish) error { // the part returns no error
		m.keepBasics(ctx, wish)
		return nil
	})
}

// keepBasics deploys again as soon as an object is missing, and at each interval.
func (m *Manager) keepBasics(ctx context.Context, wish dnsWish) {
	var keepers sync.WaitGroup
	defer keepers.Wait()
	if wish != dnsRemoved {
		keepers.Go(func() { coredns.KeepHosts(ctx, m.Kube) })
	}
	if wish == dnsDeployed {
		keepers.Go(func() { coredns.KeepSpread(ctx, m.dns()) })
	}
	dns := func(ctx context.Context) error { return m.reconcileDNS(ctx, wish) }
	deploy(ctx, dns)

	sets, missing := m.basics(), watched.NewTrigger()
	for _, set := range sets {
		set.OnMissing(ctx, missing.Fire)
	}
	if wish == dnsDeployed {
		m.dns().OnMissing(ctx, missing.Fire)
	}
	for watched.Pause(ctx, redeployInterval, missing) {
		deploy(ctx, append(applying(sets), dns)...)
		watched.Pause(ctx, deployPause, nil)
	}
}

func applying(sets []applier.Set) (steps []step) {
	for _, set := range sets {
		steps = append(steps, set.Apply)
	}
	return steps
}

// deploy takes all steps, again and again until none fails or ctx ends.
func deploy(ctx context.Context, steps ...step) {
	run.Loop{Name: "deploy quorate's own objects yet", Every: deployPause}.Run(ctx, func(ctx context.Context) (err error) {
		for _, step := range steps {
			err = errors.Join(err, step(ctx))
		}
		return cmp.Or(err, run.ErrDone)
	})
}
