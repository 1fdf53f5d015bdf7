package agents

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/rollout/restart"
)

const (
	// restInterval is how often the agents are looked at while it is nobody's turn.
	restInterval = 3 * time.Second
	// stuckAfter is how long one step may last before an operator should look into it.
	stuckAfter = 10 * time.Minute
)

var rolloutRecord = cluster.Record[rollout](cluster.Prefix + "agent-rollout")

// An Upgrader has agents follow the declared version. Only the leader steps it.
type Upgrader struct {
	Etcd    clientv3.KV
	Records *watched.Value[mirror.Copy]
	Kube    *kube.Clients

	// last is the result of the latest step, which was taken at lastAt for lastSpec.
	last     *health.Progress
	lastSpec api.Spec
	lastAt   time.Time
	shown    restart.Timer[string]
}

// Step takes the next step, and says where the agents stand. That is nil once none is behind.
// reached is the version that all servers have reached.
func (u *Upgrader) Step(ctx context.Context, spec api.Spec, target release.Target, reached string) (*health.Progress, error) {
	if copied, _ := rolloutRecord.Cached(u.Records.Get()); len(copied.Turns) == 0 {
		if !spec.Agents.Upgrade {
			return nil, nil
		} else if time.Since(u.lastAt) < restInterval && reflect.DeepEqual(spec, u.lastSpec) {
			return u.last, nil
		}
	}
	stored, err := rolloutRecord.Get(ctx, u.Etcd)
	if err != nil {
		return nil, err
	}
	v := view{spec: spec, target: target, reached: reached, rollout: stored.Value}
	if err := u.observe(ctx, &v); err != nil {
		return nil, err
	}
	next, progress := v.next()
	// Before the record, which is all that says that a Node may still be cordoned.
	for node := range stored.Value.Turns {
		if !v.cordons(next, node) {
			if err := u.uncordon(ctx, node); err != nil {
				return nil, err
			}
		}
	}
	if !reflect.DeepEqual(next.Turns, stored.Value.Turns) || !sameTarget(next.Target, stored.Value.Target) {
		if err := rolloutRecord.Swap(ctx, u.Etcd, stored.Revision, next); err != nil {
			return nil, err
		}
		u.announce(stored.Value, next)
	}
	if progress == nil {
		u.shown = restart.Timer[string]{}
	} else if age, _ := u.shown.Observe(progress.Message, time.Now()); progress.Reason == reasonUpgrading && age > stuckAfter {
		progress.Halted = true
	}
	u.last, u.lastSpec, u.lastAt = progress, spec, time.Now()
	return progress, nil
}

func sameTarget(a, b release.Target) bool {
	return a.Version == b.Version && maps.Equal(a.Digests, b.Digests)
}

// observe fills in the agents. It drains those whose turn that is, to find out what is left on them.
func (u *Upgrader) observe(ctx context.Context, v *view) error {
	reports, err := List(ctx, u.Etcd)
	if err != nil {
		return err
	}
	if !u.Kube.Nodes.Informer().HasSynced() {
		return errors.New("the Nodes have yet to be listed")
	}
	v.agents = map[string]agent{}
	for name, report := range reports {
		node, err := u.Kube.Nodes.Cache().Get(name)
		if err != nil {
			continue // it has yet to register, or is being forgotten
		}
		v.agents[name] = agent{Report: report, ready: kube.Condition(node, corev1.NodeReady).Status == corev1.ConditionTrue}
		if a := v.agents[name]; v.rollout.Turns[name] == draining {
			if a.undrained = "evicting its Pods"; v.spec.Agents.Upgrade && !v.spec.Paused && v.cordons(v.rollout, name) {
				a.undrained = u.drain(ctx, name)
			}
			v.agents[name] = a
		}
	}
	return nil
}

func (u *Upgrader) announce(old, next rollout) {
	for node, turn := range next.Turns {
		if turn == restarting && old.Turns[node] != restarting {
			message := "restarting agent " + node + " as " + next.Target.Version
			logrus.Infof("Rollout: %s", message)
			u.Kube.NodeEvent(node, "Upgrading", message)
		}
	}
}
