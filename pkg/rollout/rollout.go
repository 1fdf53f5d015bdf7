package rollout

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/labels"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// restartLimit is how long a server may take to be healthy again before the rollout counts as halted.
	restartLimit  = 5 * time.Minute
	callTimeout   = 2 * time.Second
	snapshotRetry = 30 * time.Second
)

func targetOf(spec api.Spec, node string) release.Target {
	version, digests := spec.Version, spec.Digests
	if i := slices.IndexFunc(spec.Members, func(m api.MemberSpec) bool { return m.Name == node }); i >= 0 && (spec.Members[i].Version != version || len(spec.Members[i].Digests) > 0) {
		version, digests = spec.Members[i].Version, spec.Members[i].Digests
	}
	t := release.Target{Version: string(version), Digests: map[string]string{}}
	for arch, digest := range digests {
		t.Digests[arch] = string(digest)
	}
	return t
}

func wantsOtherVersion(spec api.Spec, entries []model.Server) bool {
	return slices.ContainsFunc(entries, func(s model.Server) bool {
		target := targetOf(spec, s.Node).Version
		return target != "" && target != s.Version
	})
}

// roll takes the next step of a rollout, and returns it. It returns nil if there is nothing to roll out.
func (c *Controller) roll(ctx context.Context, spec api.Spec, list model.Roster, members quorum.View, minimum release.Versions, stored cluster.Stored[record]) (*release.Step, error) {
	// Retired servers are on their way out, and may be off already.
	entries := slices.DeleteFunc(list.Current(), func(s model.Server) bool { return members.Ledger.IsRetired(s.Node) })
	for _, m := range spec.Members {
		if !slices.ContainsFunc(entries, func(s model.Server) bool { return s.Node == m.Name }) {
			return &release.Step{Obstacle: release.Obstacle{Reason: release.ReasonRefused, Message: fmt.Sprintf("spec.members names %q, which is no server's Node; correct or remove that entry", m.Name)}}, nil
		}
	}
	view := release.View{MinVersion: minimum, Rollout: stored.Value.Rollout, Paused: spec.Paused}
	if view.Rollout == (release.Rollout{}) && !wantsOtherVersion(spec, entries) {
		return nil, nil
	}
	if c.waiting != view.Rollout.Restarting {
		c.waiting, c.since = view.Rollout.Restarting, time.Now()
	}
	view.Servers, view.Overdue = c.ask(ctx, spec, entries, members), time.Since(c.since) > restartLimit

	view.Oldest = c.oldestKubelet(list)
	step, next := release.Next(view), stored.Value
	switch {
	case step == nil:
		next.Rollout = release.Rollout{}
	case step.Reason == release.ReasonSnapshot:
		if err := c.snapshot(ctx); err != nil {
			return &release.Step{Obstacle: release.Obstacle{Reason: release.ReasonSnapshotFailed, Message: "no snapshot could be taken: " + err.Error()}}, nil
		}
		next.Goal = view.Goal()
	case step.Restart != "":
		next.Restarting = step.Restart
	}
	if next != stored.Value {
		if err := stateRecord.Swap(ctx, c.Cluster.Etcd, stored.Revision, next); err != nil {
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

func (c *Controller) oldestKubelet(list model.Roster) (oldest release.Kubelet) {
	nodes, _ := c.Kube.Nodes.Cache().List(labels.Everything()) // a cache does not fail
	for _, node := range nodes {
		version := node.Status.NodeInfo.KubeletVersion
		if _, isServer := (cluster.Observed{Roster: list}).Server(node.Name); !isServer && version != "" && (oldest.Node == "" || release.Older(version, oldest.Version)) {
			oldest = release.Kubelet{Node: node.Name, Version: version}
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
func (c *Controller) ask(ctx context.Context, spec api.Spec, entries []model.Server, view quorum.View) []release.Server {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all := make([]release.Server, len(entries))
	var calls sync.WaitGroup
	for i, e := range entries {
		calls.Go(func() {
			target := targetOf(spec, e.Node)
			report, err := serverapi.PrepareRelease.Call(ctx, c.Cluster.API, e.URL, target)
			if err != nil {
				report = release.Report{Running: e.Versions(), Unready: "it does not answer"}
			}
			all[i] = release.Server{Node: e.Node, Target: target.Version, Report: report}
		})
	}
	members, _ := c.Cluster.Pool.Probe(ctx, view.Members, c.Cluster.Local.Get().Settled())
	calls.Wait()
	for _, m := range members {
		i := slices.IndexFunc(all, func(s release.Server) bool { return s.Node == m.Node() })
		if i < 0 {
			i, all = len(all), append(all, release.Server{Node: m.String()})
		}
		if all[i].Rank = release.Follower; m.ID == view.Leader {
			all[i].Rank = release.Leader
		}
		if all[i].Unready == "" && (!m.Dependable() || m.Learner) {
			all[i].Unready = "its member is not a healthy voter"
		}
	}
	return all
}
