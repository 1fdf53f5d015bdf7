package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/internal/admission"
	"quorate.dev/quorate/internal/registry"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/process"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

// enrol does this server's part in keeping the registry, until ctx ends.
func (s *server) enrol(ctx context.Context) {
	e := &enrolment{server: s, gate: admission.NewGate(s.cluster, s.kube)}
	parts := process.NewGroup(s.end)
	defer parts.Stop()
	parts.Try(e.run)
	parts.Run(s.older().Run)
	parts.Run(func(ctx context.Context) { registry.Sweep(ctx, s.cluster, s.kube) })
	<-ctx.Done()
}

func (s *server) older() registry.Older {
	return registry.Older{Cluster: s.cluster, ServerCA: s.identity.authorities.ServerCA()}
}

// servedHosts returns the names and addresses by which clients know a server.
func servedHosts(plane controlplane.ControlPlane) []string {
	return plane.Leaves()[datadir.APIServerServing].Hosts
}

// enrolment keeps this server's entry in the registry for as long as its Node exists.
type enrolment struct {
	*server
	gate *admission.Gate
	node registry.OwnNode
}

// run returns an error if the cluster turns this server away.
func (e *enrolment) run(ctx context.Context) error {
	first, err := e.firstNode()
	if err != nil {
		return err
	}
	var trouble logging.Once
	for {
		seen, changed := e.cluster.Seen.Watch()
		select {
		case e.node = <-first:
			first = nil
		default:
		}
		if seen.Serving && seen.ClusterID != 0 {
			err := e.reconcile(ctx, seen)
			if _, hasMember := seen.Members.OfNode(e.self.Node); serverapi.Final(err) && !hasMember && !e.enrolled.Get() {
				return fmt.Errorf("cannot join: %w", err)
			}
			if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrConflict) {
				trouble.Warnf("Cannot register this server in etcd yet: %v", err)
			}
		}
		if !watched.Pause(ctx, time.Second, changed) {
			return nil
		}
	}
}

// firstNode delivers the first sight of this server's Node, which may be gone again before the loop next looks.
func (e *enrolment) firstNode() (<-chan registry.OwnNode, error) {
	first := make(chan registry.OwnNode, 1)
	_, err := e.kube.Nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
		if node, ok := object.(*corev1.Node); ok && node.Name == e.self.Node && liveUID(node) != "" {
			select {
			case first <- registry.OwnNode{}.Saw(e.cluster.Known().ClusterID, liveUID(node)):
			default:
			}
		}
	}})
	return first, err
}

func (e *enrolment) reconcile(ctx context.Context, seen cluster.Sighting) error {
	entry, listed := seen.Server(e.self.Node)
	entry.Retired = false // the ledger says that, and not the entry
	self := e.self
	self.Cluster, self.OnTrial = seen.ClusterID, e.onTrial.Get()
	self.Member = cmp.Or(e.seat.State.Get().Name, entry.Member)

	// The leader releases the entry of a deleted Node, perhaps before this server's cache shows the deletion.
	released := !listed
	if _, hasMember := seen.Members.OfNode(self.Node); listed && (!hasMember || e.node.Deleted) {
		records, err := registry.ReadServers(ctx, e.cluster.Etcd)
		if err != nil {
			return err
		}
		released = records.Released(self.Node)
	}
	suspect := released && e.enrolled.Get() && e.node.ExistedIn(seen.ClusterID)
	lookErr := e.lookAtNode(ctx, seen, suspect)
	switch needed := registry.Needed(seen.Standing, self); {
	case !e.enrolled.Get():
	case e.node.Deleted && listed && entry.ID != self.ID: // another server has the name now
		return nil
	case e.node.Deleted && listed && !needed:
		return registry.Withdraw(ctx, e.cluster, self)
	case e.node.Deleted && !needed:
		return nil
	case suspect && lookErr != nil && (listed || !needed):
		return lookErr
	case entry == self && released == e.node.Deleted:
		return nil
	}
	details := registry.Details{ID: self.ID, Version: self.Version, Hosts: servedHosts(e.plane), NodeDeleted: e.node.Deleted}
	if err := e.gate.RegisterServer(ctx, self, details); err != nil {
		return err
	}
	if !e.enrolled.Get() {
		if err := errors.Join(e.syncTokens(ctx), e.cluster.RecordEpoch(ctx)); err != nil {
			return err
		}
		e.enrolled.Set(true)
	}
	return nil
}

// lookAtNode reads the Node afresh if the cache shows a change, or if forced to.
func (e *enrolment) lookAtNode(ctx context.Context, seen cluster.Sighting, force bool) error {
	cached, _ := e.kube.Nodes.Cache().Get(e.self.Node)
	if e.node.Deleted || (!force && e.node.Saw(seen.ClusterID, liveUID(cached)) == e.node) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	node, err := e.kube.CoreV1().Nodes().Get(ctx, e.self.Node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		node, err = nil, nil
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether Node %s was deleted: %w", e.self.Node, err)
	}
	// After the Node, so that the answer is known not to come from a restored cluster.
	standing, err := e.cluster.Standing(ctx)
	if err != nil {
		return err
	}
	if e.node = e.node.Saw(standing.ClusterID, liveUID(node)); e.node.Deleted {
		logrus.Warnf("Node %s was deleted. This server stays up, and asks for no new etcd member. "+
			"To bring the Node back, restart the server (systemctl restart quorate).", e.self.Node)
	}
	return nil
}

// liveUID is empty for a Node that is absent or being deleted.
func liveUID(node *corev1.Node) string {
	if node == nil || node.DeletionTimestamp != nil {
		return ""
	}
	return string(node.UID)
}
