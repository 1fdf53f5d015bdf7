package registry

import (
	"context"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/kube"
)

// Own keeps a server's own entry in the registry for as long as its Node exists.
type Own struct {
	Cluster *cluster.Cluster
	Kube    *kube.Clients
	// Self returns the entry as it should be. Its Member is empty until the server has had one in this run.
	Self func() model.Server
	// Hosts are the names and addresses in the server's certificates.
	Hosts []string
	// Register writes the entry, unless another host has the name.
	Register func(context.Context, model.Server, Details) error
	// Finish is called after each Register until it has succeeded once. Registered is then set.
	Finish     func(context.Context) error
	Registered *watched.Value[bool]

	node OwnNode
}

// Run returns when ctx ends, or with an error if the cluster turns this server away.
func (o *Own) Run(ctx context.Context) error {
	name := o.Self().Node
	first, err := o.firstNode(name)
	if err != nil {
		return err
	}
	var refusal error
	loop := run.Loop{Name: "register this server in etcd yet", Every: time.Second, Wake: o.Cluster.Seen.Changed}
	loop.Run(ctx, func(ctx context.Context) error {
		seen := o.Cluster.Seen.Get()
		select {
		case o.node = <-first:
			first = nil
		default:
		}
		if !seen.Serving || seen.ClusterID == 0 {
			return nil
		}
		err := o.reconcile(ctx, seen.Roster)
		if _, hasMember := seen.Members.OfNode(name); serverapi.Final(err) && !hasMember && !o.Registered.Get() {
			refusal = fmt.Errorf("cannot join: %w", err)
			return run.ErrDone
		}
		return err
	})
	return refusal
}

// firstNode delivers the first sight of this server's Node, which may be gone again before the loop next looks.
func (o *Own) firstNode(name string) (<-chan OwnNode, error) {
	first := make(chan OwnNode, 1)
	_, err := o.Kube.Nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
		if node, ok := object.(*corev1.Node); ok && node.Name == name && liveUID(node) != "" {
			select {
			case first <- OwnNode{}.Saw(o.Cluster.Known().ClusterID, liveUID(node)):
			default:
			}
		}
	}})
	return first, err
}

func (o *Own) reconcile(ctx context.Context, known model.Roster) error {
	records, err := o.records(ctx)
	if err != nil {
		return err
	}
	view := OwnView{Self: o.Self(), Known: known, Records: records, Registered: o.Registered.Get(), Node: o.node}
	lookErr := o.lookAtNode(ctx, view.Self.Node, view.SuspectsDeletion())
	view.NodeUnknown = lookErr != nil && view.SuspectsDeletion()
	view.Node = o.node
	switch update, self := view.Next(); update {
	case Drop:
		return Withdraw(ctx, o.Cluster, self)
	case Write:
		return o.register(ctx, self)
	}
	if view.NodeUnknown {
		return lookErr
	}
	return nil
}

// records returns the watched copy of the registry if there is one. Every write reads afresh.
func (o *Own) records(ctx context.Context) (Records, error) {
	if keys := o.Cluster.Records.Get(); keys != nil {
		return recordsIn(keys)
	}
	return ReadServers(ctx, o.Cluster.Etcd)
}

func (o *Own) register(ctx context.Context, self model.Server) error {
	details := Details{ID: self.ID, Version: self.Version, Hosts: o.Hosts, NodeDeleted: o.node.Deleted}
	if err := o.Register(ctx, self, details); err != nil || o.Registered.Get() {
		return err
	}
	err := o.Finish(ctx)
	o.Registered.Set(err == nil)
	return err
}

// lookAtNode reads the Node afresh if the cache shows a change, or if forced to.
func (o *Own) lookAtNode(ctx context.Context, name string, force bool) error {
	cached, _ := o.Kube.Nodes.Cache().Get(name)
	if o.node.Deleted || (!force && o.node.Saw(o.Cluster.Known().ClusterID, liveUID(cached)) == o.node) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	node, err := o.Kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		node, err = nil, nil
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether Node %s was deleted: %w", name, err)
	}
	// After the Node, so that the answer is known not to come from a restored cluster.
	list, err := o.Cluster.Roster(ctx)
	if err != nil {
		return err
	}
	if o.node = o.node.Saw(list.ClusterID, liveUID(node)); o.node.Deleted {
		logrus.Warnf("Node %s was deleted. This server stays up, and asks for no new etcd member. "+
			"To bring the Node back, restart the server (systemctl restart quorate).", name)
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
