// Package rollout makes the cluster follow EtcdCluster's spec.
//
// It acts on the server that leads etcd. It hands the size to the member
// controller and rolls versions and keys out itself, never two at once. It creates
// the object, and brings a deleted one back with its spec.
package rollout

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/membership/leader"
	"quorate.dev/quorate/pkg/rollout/agents"
	"quorate.dev/quorate/pkg/rollout/restart"
	"quorate.dev/quorate/pkg/rollout/rotation"
	"quorate.dev/quorate/pkg/rollout/turn"
)

const interval = 250 * time.Millisecond

// Values configures a Controller.
type Values struct {
	Cluster *cluster.Cluster
	Kube    *kube.Clients
	Members *leader.Controller
	Store   release.Store
	// Snapshot takes one, in each of this server's stores.
	Snapshot func(ctx context.Context, name string) error
	// APIReady reports whether a Kubernetes API server is in reach.
	APIReady func() bool
	Rotation *rotation.Rotation
	Agents   *agents.Upgrader
}

// Controller is the cluster controller.
type Controller struct {
	Values
	// Progress is how far the spec has been met. It is nil on all but the leader.
	Progress watched.Value[*health.Progress]

	turns restart.Clock
	// restarting is the Node whose restart this leader is waiting for.
	restarting restart.Timer[string]
	// snapshotFailure stays on show until the next try.
	snapshotFailure error
	snapshotTried   time.Time
	// saved is what this leader knows cluster.SpecRecord to hold.
	saved cluster.SavedSpec
	// read is the object as this leader last read it, and watched the resource version that the watch last showed.
	read    lastRead
	watched watched.Value[string]
	// deleted is the final spec of the last EtcdCluster whose deletion this server saw.
	deleted watched.Value[cluster.SavedSpec]
}

// Run reconciles whenever this server leads, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	changed := watched.NewTrigger()
	// On every server, so that a new leader knows the final spec of an object that has just been deleted.
	c.Kube.Watch(ctx, api.Resource.GroupVersion().WithKind(api.Kind), cache.ObjectName{Name: api.Name},
		func(object *unstructured.Unstructured, exists bool) {
			c.note(object, exists)
			changed.Fire()
		})
	run.WhileLeading(ctx, &c.Cluster.Local, func(ctx context.Context, _ *etcd.Member) { c.lead(ctx, changed) })
}

func (c *Controller) lead(ctx context.Context, changed watched.Trigger) {
	defer c.forget()
	var trouble logging.Once
	for pause := time.Duration(0); watched.Pause(ctx, pause, changed); {
		pause = interval
		if !c.APIReady() {
			c.forget()
			continue
		}
		if err := c.reconcile(ctx); err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && !errors.Is(err, cluster.ErrConflict) {
			trouble.Warnf("Cannot follow EtcdCluster's spec: %v", err)
		}
		if p := c.Progress.Get(); p != nil && (p.Reason == "" || p.Reason == health.CARotationUnfinished) {
			pause = 4 * interval
		}
	}
}

// forget drops all that holds only while this server leads and can read the spec.
func (c *Controller) forget() {
	c.Members.Declare(nil)
	c.Progress.Set(nil)
	c.restarting, c.saved, c.read = restart.Timer[string]{}, cluster.SavedSpec{}, lastRead{}
}

// observe returns the records and the servers. While no version is to change, the watched copies do, and nothing is written.
func (c *Controller) observe(ctx context.Context, spec api.Spec, id quorum.ID) (restart.Records, model.Roster, error) {
	known := c.Cluster.Known()
	copied, _ := turn.UpgradeRecord.Cached(c.Cluster.Records.Get())
	if copied == (restart.Upgrade{Cluster: id}) && !WantsOtherVersion(spec, known.Current()) {
		return restart.Records{Upgrade: copied}, known, nil
	}
	records, err := turn.Read(ctx, c.Cluster.Etcd)
	if err != nil {
		return records, known, err
	}
	list, err := c.Cluster.Roster(ctx)
	return records, list, err
}

func (c *Controller) reconcile(ctx context.Context) error {
	object, err := c.ensure(ctx)
	view, fresh := c.Members.View()
	if err != nil || !fresh {
		return err
	}
	records, list, err := c.observe(ctx, object.Spec, view.Cluster)
	if err != nil {
		return err
	}
	if records.Upgrade.Cluster != view.Cluster {
		return c.adopt(ctx, object.Spec, view.Cluster, records.UpgradeRevision)
	}
	minimum, err := c.Store.MinVersion()
	if err != nil {
		return err
	}
	underway := restart.Underway{Upgrade: records.Upgrade.Begun(), Rotation: c.Rotation.Busy()}
	declared := underway.Declare(quorum.Declaration{Size: int(object.Spec.Size), Paused: object.Spec.Paused}, view.Ledger.Size)
	c.Members.Declare(&declared)

	servers := describe(list, view)
	view.Ledger.Declaration = declared
	sizing := view.Progress()
	progress := progressOf(object, minimum, servers, sizing)
	switch underway.Next(sizing) {
	case restart.Rotating:
		step, err := c.Rotation.Step(ctx, view)
		if err != nil {
			return err
		}
		show(progress, step)
	case restart.Upgrading:
		step, err := c.roll(ctx, object.Spec, list, view, minimum, records)
		if err != nil {
			return err
		}
		if step != nil {
			progress.Reason, progress.Message, progress.Halted = health.Reason(step.Reason), step.Message, step.Halted()
			// No agent gets a turn before the servers are done, but one whose turn is over must be uncordoned.
			if _, err := c.stepAgents(ctx, object.Spec, minimum); err != nil {
				return err
			}
		} else if underway.Upgrade {
			return nil // the size has its turn now, and has yet to be looked at
		} else if err := c.afterServers(ctx, object.Spec, minimum, progress); err != nil {
			return err
		}
	}
	c.Progress.Set(progress)
	return nil
}

// afterServers does the work that waits until no server has to restart.
func (c *Controller) afterServers(ctx context.Context, spec api.Spec, minimum release.Versions, progress *health.Progress) error {
	step, err := c.stepAgents(ctx, spec, minimum)
	if show(progress, step); err != nil {
		return err
	}
	step, err = c.Rotation.Rest(ctx)
	if progress.Reason == "" {
		show(progress, step)
	}
	return err
}

func (c *Controller) stepAgents(ctx context.Context, spec api.Spec, minimum release.Versions) (*health.Progress, error) {
	return c.Agents.Step(ctx, spec, targetOf(spec, ""), minimum.Quorate)
}

func show(progress, step *health.Progress) {
	if step != nil {
		progress.Reason, progress.Message, progress.Halted, progress.Rotation = step.Reason, step.Message, step.Halted, step.Rotation
	}
}

// adopt pauses a cluster that a reset or restore has made: its spec may be from another time.
func (c *Controller) adopt(ctx context.Context, spec api.Spec, id quorum.ID, revision int64) error {
	if revision != 0 && MustPause(spec) {
		if _, err := c.Kube.Dynamic.Resource(api.Resource).Patch(ctx, api.Name, types.MergePatchType, []byte(`{"spec":{"paused":true}}`), metav1.PatchOptions{}); err != nil {
			return err
		}
		logrus.Warn("The cluster has been reset, so EtcdCluster's spec.paused is now set; check its size and version, and then set it to false")
	}
	return turn.UpgradeRecord.Swap(ctx, c.Cluster.Etcd, revision, restart.Upgrade{Cluster: id})
}
