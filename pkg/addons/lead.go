package addons

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/run"
)

// keepInterval is how soon an edit of an add-on's object is undone, or a blocker found to be gone.
const keepInterval = 20 * time.Second

// quietFailures in a row are taken for conflicts, and not logged: an object that has just come or changed fails at first.
const quietFailures = 3

// Lead is for the leader. It deploys and removes the add-ons, and runs their controllers, until ctx ends.
func (m *Manager) Lead(ctx context.Context) {
	var rows sync.WaitGroup
	defer rows.Wait()
	if m.Settings.Flannel != config.FlannelNone {
		rows.Go(func() {
			m.keep(ctx, "see to it that NetworkPolicies are enforced, or their authors warned", (&policyGuard{Manager: m}).reconcile)
		})
	}
	for _, r := range m.table() {
		rows.Go(func() {
			addon := &reconciler{Manager: m, row: r}
			defer addon.stop()
			m.keep(ctx, fmt.Sprintf("bring add-on %s up to date", r.word), addon.reconcile)
		})
	}
}

// keep reconciles at each interval, and whenever the view changes, until ctx ends.
func (m *Manager) keep(ctx context.Context, name string, reconcile func(context.Context, view) error) {
	failures := 0
	run.Loop{Name: name, Every: keepInterval, Retry: deployPause, Wake: m.view.Changed}.Run(ctx, func(ctx context.Context) error {
		err := reconcile(ctx, m.view.Get())
		if err == nil {
			failures = 0
		} else if failures++; failures <= quietFailures {
			return run.ErrConflict
		}
		return err
	})
}

// objectsOf returns an add-on's. running is set if the add-on does.
func (m *Manager) objectsOf(a config.Addon, running bool, yaml string) applier.Set {
	return applier.Set{Kube: m.Kube, Name: string(a), YAML: yaml, SpareOthers: true, InUse: running}
}

// A reconciler looks after one add-on.
type reconciler struct {
	*Manager
	row
	// controller is nil unless onLeader runs.
	controller *process.Group
}

func (r *reconciler) reconcile(ctx context.Context, v view) error {
	phase, begun := v.Phases[r.word]
	if !v.Wants(r.word) && !begun {
		r.stop()
		return nil
	}
	if !phase.Running { // the view may be behind, and an add-on that runs must not be taken for one that is yet to start
		stored, err := Record.Get(ctx, r.Cluster.Etcd)
		if err != nil {
			return err
		}
		phase = stored.Value.Phases[r.word]
	}
	objects, err := r.objectsOf(r.word, phase.Running, r.objects(v.servers)).Read(ctx)
	if err != nil {
		return err
	}
	if !v.Wants(r.word) {
		return r.remove(ctx, objects, nil)
	}
	next := r.next(phase, v.servers, objects.Conflict())
	if !next.Running {
		if next == phase {
			return nil
		}
		return r.remove(ctx, objects, &next)
	}
	// On record first, so that whoever leads after a crash knows that there may be something to remove.
	if !phase.Running {
		if err := setPhase(ctx, r.Cluster.Etcd, r.word, &Phase{}); err != nil {
			return err
		}
	}
	err = objects.Apply(ctx)
	// An object that cannot be written does not stop an add-on that runs, at a change of leader either.
	if r.onLeader != nil && r.controller == nil && (err == nil || phase.Running) {
		r.controller = process.NewGroup(nil)
		r.controller.Run(r.onLeader)
	}
	if err != nil || next == phase {
		return err
	}
	return setPhase(ctx, r.Cluster.Etcd, r.word, &next)
}

func (r *reconciler) stop() {
	if r.controller != nil {
		r.controller.Stop()
		r.controller = nil
	}
}

func (r *reconciler) remove(ctx context.Context, objects applier.Found, then *Phase) error {
	if r.stop(); r.withdraw != nil {
		if err := r.withdraw(ctx, r.Kube); err != nil {
			return err
		}
	}
	if err := objects.Delete(ctx); err != nil {
		return err
	}
	return setPhase(ctx, r.Cluster.Etcd, r.word, then)
}

// setPhase records an add-on's phase, or for nil that it has no objects.
func setPhase(ctx context.Context, kv clientv3.KV, a config.Addon, phase *Phase) error {
	var changed bool
	err := Record.Update(ctx, kv, func(s *State) error {
		// A record with nothing but a phase would turn all add-ons off.
		if reflect.ValueOf(*s).IsZero() {
			return fmt.Errorf("no server has written etcd key %s yet", Record)
		}
		if changed = s.takesPhase(a, phase); changed {
			*s = s.withPhase(a, phase)
		}
		return nil
	})
	if err == nil && changed {
		announce(a, phase)
	}
	return err
}

func announce(a config.Addon, phase *Phase) {
	switch {
	case phase == nil:
		logrus.Infof("Add-on %s is off", a)
	case phase.Foreign != "":
		logrus.Warnf("Add-on %s is on, but %s is no longer quorate's; %s", a, phase.Foreign, phase.Remedy)
	case phase.Running:
		logrus.Infof("Add-on %s is on", a)
	case phase.Blocker != "":
		logrus.Warnf("Add-on %s stays off, because %s; %s", a, phase.Blocker, phase.Remedy)
	}
}
