// Package cluster makes the cluster follow EtcdCluster's spec.
//
// It acts on the server that leads etcd. It hands the size to the member
// controller and rolls versions out itself, never both at once. It creates
// the object, and brings a deleted one back with its spec.
package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	servers "quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/controllers/member"
	"quorate.dev/quorate/pkg/health"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

const interval = 250 * time.Millisecond

// Values configures a Controller.
type Values struct {
	Cluster *servers.Cluster
	Kube    *kube.Clients
	Members *member.Controller
	Shelf   release.Shelf
	// Snapshot takes one, in each of this server's stores.
	Snapshot func(ctx context.Context, name string) error
	// APIReady reports whether a Kubernetes API server is in reach.
	APIReady func() bool
}

// Controller is the cluster controller.
type Controller struct {
	Values
	// Progress is how far the spec has been met. It is nil on all but the leader.
	Progress watched.Value[*health.Progress]

	// waiting is the Node whose restart this leader has been waiting for, and since when.
	waiting string
	since   time.Time
	// snapshotFailure stays on show until the next try.
	snapshotFailure error
	snapshotTried   time.Time
	// saved is what this leader knows specRecord to hold.
	saved savedSpec
	// deleted is the final spec of the last EtcdCluster whose deletion this server saw.
	deleted watched.Value[savedSpec]
}

// record is what leaders remember of the spec.
type record struct {
	// Cluster is the one that wrote the record. After a reset it is another.
	Cluster membership.ID `json:"cluster"`
	release.Rollout
}

var stateRecord = servers.Record[record](servers.Prefix + "rollout")

// Run reconciles whenever this server leads, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.Kube.OnMissing(ctx, api.Resource, cache.ObjectName{Name: api.Name}, c.noteDeletion)
	var trouble logging.Once
	for pause := interval; watched.Pause(ctx, pause, nil); {
		if !c.Cluster.Local.Get().Leads() || !c.APIReady() {
			c.Members.Declare(nil)
			c.Progress.Set(nil)
			c.waiting, c.saved, pause = "", savedSpec{}, interval
			continue
		}
		if err := c.reconcile(ctx); err != nil && ctx.Err() == nil && c.Cluster.Local.Get().Leads() && !apierrors.IsNotFound(err) {
			trouble.Warnf("Cannot follow EtcdCluster's spec: %v", err)
		}
		if p := c.Progress.Get(); p != nil && p.Reason != "" {
			pause = interval
		} else {
			pause = 4 * interval
		}
	}
}

func (c *Controller) reconcile(ctx context.Context) error {
	object, err := c.ensure(ctx)
	view, fresh := c.Members.View()
	if err != nil || !fresh {
		return err
	}
	stored, err := stateRecord.Get(ctx, c.Cluster.Etcd)
	if err != nil {
		return err
	}
	if stored.Value.Cluster != view.Cluster {
		return c.adopt(ctx, object.Spec, view.Cluster, stored.Revision)
	}
	standing, err := c.Cluster.Standing(ctx)
	if err != nil {
		return err
	}
	floor, err := c.Shelf.Floor()
	if err != nil {
		return err
	}
	declared := membership.Declaration{Size: int(object.Spec.Size), Paused: object.Spec.Paused}
	rolling := stored.Value.Rollout != release.Rollout{}
	if rolling {
		declared.Size = view.Ledger.Size
	}
	c.Members.Declare(&declared)

	progress := &health.Progress{Generation: object.Generation, Size: object.Spec.Size, Version: floor.Quorate, Servers: describe(standing, view)}
	view.Ledger.Declaration = declared
	sizing := view.Progress()
	if sizing != nil {
		progress.Reason, progress.Message, progress.Halted = string(sizing.Reason), sizing.Message, sizing.Reason != membership.Resizing
	}
	// With no server to take in, the size is as near as it can get.
	if rolling || sizing == nil || sizing.Reason == membership.MissingServers {
		step, err := c.roll(ctx, object.Spec, standing, view, floor, stored)
		if err != nil {
			return err
		}
		if step != nil {
			progress.Reason, progress.Message, progress.Halted = string(step.Reason), step.Message, step.Reason.Halts()
		} else if rolling {
			return nil // the size has its turn now, and has yet to be looked at
		}
	}
	c.Progress.Set(progress)
	return nil
}

// adopt pauses a cluster that a reset or restore has made: its spec may be from another time.
func (c *Controller) adopt(ctx context.Context, spec api.Spec, id membership.ID, revision int64) error {
	if revision != 0 && !spec.Paused && (spec.Size != 0 || spec.Version != "" || len(spec.Members) > 0) {
		if _, err := c.Kube.Dynamic.Resource(api.Resource).Patch(ctx, api.Name, types.MergePatchType, []byte(`{"spec":{"paused":true}}`), metav1.PatchOptions{}); err != nil {
			return err
		}
		logrus.Warn("The cluster has been reset, so EtcdCluster's spec.paused is now set; check its size and version, and then set it to false")
	}
	return stateRecord.Swap(ctx, c.Cluster.Etcd, revision, record{Cluster: id})
}

func describe(standing serverapi.Standing, view membership.View) (all []api.Server) {
	for _, s := range standing.Current() {
		role := api.ServerNoMember
		switch m, listed := view.Members.OfNode(s.Node); {
		case listed && m.Learner:
			role = api.ServerLearner
		case listed:
			role = api.ServerVoter
		case view.Ledger.IsRetired(s.Node):
			role = api.ServerRetired
		case slices.ContainsFunc(view.Available(), func(standby membership.Standby) bool { return standby.Node() == s.Node }):
			role = api.ServerStandby
		}
		all = append(all, api.Server{Node: s.Node, Role: role, Version: s.Version})
	}
	return all
}
