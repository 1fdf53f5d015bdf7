package rollout

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/rollout/restart"
	"quorate.dev/quorate/pkg/rollout/turn"
	"quorate.dev/quorate/pkg/rollout/upgrade"
)

const (
	callTimeout   = 2 * time.Second
	snapshotRetry = 30 * time.Second
)

// roll takes the next step of a rollout, and returns it. It returns nil if there is nothing to roll out.
func (c *Controller) roll(ctx context.Context, spec api.Spec, list model.Roster, members quorum.View, minimum release.Versions, records restart.Records) (*upgrade.Step, error) {
	entries, refusal := ToUpgrade(spec, list, members.Ledger)
	if refusal != nil {
		return refusal, nil
	}
	if !records.Upgrade.Begun() && !WantsOtherVersion(spec, entries) {
		return nil, nil
	}
	view := upgrade.View{Turns: c.turns.Observe(records, time.Now()), Leader: members.Leader, MinVersion: minimum, Paused: spec.Paused}
	waited, _ := c.restarting.Observe(records.Upgrade.Restarting, time.Now())
	view.Servers, view.Members = c.ask(ctx, spec, entries, members.Members)
	view.Overdue, view.Oldest = waited > restart.StuckAfter, c.oldestKubelet(list)

	step := view.Next()
	if step != nil && step.Reason == upgrade.ReasonSnapshot {
		if err := c.snapshot(ctx); err != nil {
			return &upgrade.Step{Reason: upgrade.ReasonSnapshotFailed, Message: "no snapshot could be taken: " + err.Error()}, nil
		}
	}
	if next, write := view.Record(step); write {
		if err := turn.Write(ctx, c.Cluster.Etcd, records, turn.UpgradeRecord, next); err != nil {
			return nil, err
		}
	}
	if step == nil || step.Restart == "" {
		return step, nil
	}
	logrus.Infof("Rollout: %s", step.Message)
	c.Kube.NodeEvent(step.Restart, "Upgrading", step.Message)
	server, _ := cluster.Observed{Roster: list}.Server(step.Restart)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout) // the server may be this one
	defer cancel()
	_, err := serverapi.StartRelease.Call(ctx, c.Cluster.API, server.URL, targetOf(spec, step.Restart))
	return step, err
}

func (c *Controller) oldestKubelet(list model.Roster) (oldest upgrade.Kubelet) {
	nodes := c.Kube.AllNodes()
	for _, node := range nodes {
		version := node.Status.NodeInfo.KubeletVersion
		if _, isServer := (cluster.Observed{Roster: list}).Server(node.Name); !isServer && version != "" && (oldest.Node == "" || release.Older(version, oldest.Version)) {
			oldest = upgrade.Kubelet{Node: node.Name, Version: version}
		}
	}
	return oldest
}

func (c *Controller) snapshot(ctx context.Context) error {
	if c.snapshotFailure == nil || time.Since(c.snapshotTried) > snapshotRetry {
		c.snapshotFailure = c.Snapshot(ctx, "pre-upgrade")
		c.snapshotTried = time.Now()
	}
	return c.snapshotFailure
}

// ask has every server get its target ready, and probes the members afresh.
func (c *Controller) ask(ctx context.Context, spec api.Spec, entries []model.Server, members quorum.Members) ([]upgrade.Server, quorum.Members) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all := make([]upgrade.Server, len(entries))
	var calls sync.WaitGroup
	for i, e := range entries {
		calls.Go(func() {
			target := targetOf(spec, e.Node)
			report, err := serverapi.PrepareRelease.Call(ctx, c.Cluster.API, e.URL, target)
			if err != nil {
				report = release.Report{Running: e.Versions(), Unready: "it does not answer"}
			}
			all[i] = upgrade.Server{Node: e.Node, Target: target.Version, Report: report}
		})
	}
	probed, _ := c.Cluster.Pool.Probe(ctx, members, c.Cluster.Local.Get().Settled())
	calls.Wait()
	return all, probed
}
