package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
)

// keepInterval is how soon an edit of an add-on's object is undone, or a blocker found to be gone.
const keepInterval = 20 * time.Second

// Lead is for the leader. It deploys and removes the add-ons, and runs their controllers, until ctx ends.
func (m *Manager) Lead(ctx context.Context) {
	var rows sync.WaitGroup
	defer rows.Wait()
	if m.Settings.Flannel != config.FlannelNone {
		rows.Go(func() { m.guardPolicies(ctx) })
	}
	for _, r := range m.table() {
		rows.Go(func() { (&keeper{Manager: m, row: r}).keep(ctx) })
	}
}

// A keeper looks after one add-on.
type keeper struct {
	*Manager
	row
	// controller is nil unless onLeader runs.
	controller *process.Group
}

func (k *keeper) keep(ctx context.Context) {
	defer k.stop()
	var trouble logging.Once
	for failures := 0; ; {
		v, changed := k.view.Watch()
		pause := keepInterval
		if err := k.reconcile(ctx, v); err == nil {
			failures = 0
		} else if pause, failures = deployPause, failures+1; failures > 3 && ctx.Err() == nil { // an object that has just changed fails once
			trouble.Warnf("Cannot bring add-on %s up to date: %v", k.word, err)
		}
		if !watched.Pause(ctx, pause, changed) {
			return
		}
	}
}

func (k *keeper) reconcile(ctx context.Context, v view) error {
	phase, begun := v.Phases[k.word]
	if !v.Wants(k.word) && !begun {
		k.stop()
		return nil
	}
	if !phase.Running { // the view may be behind, and an add-on that runs must not be taken for one that is yet to start
		stored, err := Record.Get(ctx, k.Cluster.Etcd)
		if err != nil {
			return err
		}
		phase = stored.Value.Phases[k.word]
	}
	objects, err := readObjects(ctx, k.Kube, k.word, phase.Running, k.objects(v.servers))
	if err != nil {
		return err
	}
	if !v.Wants(k.word) {
		return k.remove(ctx, objects, nil)
	}
	next := k.next(phase, v.servers, objects)
	if !next.Running {
		if next == phase {
			return nil
		}
		return k.remove(ctx, objects, &next)
	}
	// On record first, so that whoever leads after a crash knows that there may be something to remove.
	if !phase.Running {
		if err := k.setPhase(ctx, &Phase{}); err != nil {
			return err
		}
	}
	for _, o := range objects {
		err = errors.Join(err, o.deploy(ctx, k.Kube))
	}
	// An object that cannot be written does not stop an add-on that runs, at a change of leader either.
	if k.onLeader != nil && k.controller == nil && (err == nil || phase.Running) {
		k.controller = process.NewGroup(nil)
		k.controller.Run(k.onLeader)
	}
	if err != nil || next == phase {
		return err
	}
	return k.setPhase(ctx, &next)
}

// next returns the phase that a wanted add-on is to reach. Another's object keeps it from starting, but never stops it.
func (r row) next(now Phase, servers []model.Server, objects []object) Phase {
	next := Phase{Running: true}
	for _, o := range objects {
		if o.claim != foreign {
			continue
		}
		handOver := "delete the object"
		if kind := o.wanted.GetKind(); kind == kindClass || kind == kindCRD {
			handOver = fmt.Sprintf("label the object %s=%s", Label, r.word)
		}
		remedy := fmt.Sprintf("to keep your own software, set --disable %s; otherwise stop that, and %s", r.word, handOver)
		if now.Running {
			next = Phase{Running: true, Foreign: o.String(), Remedy: remedy}
		} else {
			next = Phase{Blocker: fmt.Sprintf("%s is not quorate's", o), Remedy: remedy}
		}
	}
	if next.Running && r.blocker != nil {
		return cmp.Or(r.blocker(servers), next)
	}
	return next
}

func (k *keeper) stop() {
	if k.controller != nil {
		k.controller.Stop()
		k.controller = nil
	}
}

func (k *keeper) remove(ctx context.Context, objects []object, then *Phase) error {
	if k.stop(); k.withdraw != nil {
		if err := k.withdraw(ctx, k.Kube); err != nil {
			return err
		}
	}
	for _, o := range slices.Backward(objects) {
		if err := o.destroy(ctx); err != nil {
			return err
		}
	}
	return k.setPhase(ctx, then)
}

// phases keeps a leader's keepers from undoing each other's swaps.
var phases sync.Mutex

func (k *keeper) setPhase(ctx context.Context, phase *Phase) error {
	phases.Lock()
	defer phases.Unlock()
	stored, err := Record.Get(ctx, k.Cluster.Etcd)
	if err != nil {
		return err
	} else if stored.Revision == 0 {
		return fmt.Errorf("no server has written etcd key %s yet", Record)
	}
	old, begun := stored.Value.Phases[k.word]
	// The view may be behind. An add-on that runs already does not go back to being deployed.
	if phase == nil && !begun || phase != nil && begun && (*phase == old || *phase == Phase{} && old.Running) {
		return nil
	}
	if err := Record.Swap(ctx, k.Cluster.Etcd, stored.Revision, stored.Value.withPhase(k.word, phase)); err != nil {
		return err
	}
	announce(k.word, phase)
	return nil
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
