// Package metadata keeps a server's own Node true to what the server is: its
// role labels and its member's annotations. For a server that runs no kubelet,
// it also registers the Node and keeps it Ready.
package metadata

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/membership/own"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
)

// Controller is the metadata controller.
type Controller struct {
	cfg    *config.Server
	kube   *kube.Clients
	member *own.Member
	// owns is set while the registry gives the node name to this server. Otherwise a Node of that name may be another host's.
	owns watched.Value[bool]
}

// Register returns a controller whose handler runs with clients.
func Register(ctx context.Context, cfg *config.Server, clients *kube.Clients, member *own.Member) *Controller {
	c := &Controller{cfg: cfg, kube: clients, member: member}
	clients.Nodes.OnChange(ctx, "etcd-metadata", func(name string, node *corev1.Node) (*corev1.Node, error) {
		if name != cfg.Name || node == nil || node.DeletionTimestamp != nil || !c.owns.Get() {
			return node, nil
		}
		_, _, err := clients.UpdateNode(ctx, node, c.render)
		return node, err
	})
	return c
}

// Run reconciles the Node whenever the server's member changes, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { c.followRegistry(ctx) })
	run.Loop{Every: time.Hour, Wake: c.member.State.Changed}.Run(ctx, func(context.Context) error {
		c.kube.Nodes.EnqueueAfter(c.cfg.Name, 0)
		return nil
	})
}

// followRegistry keeps owns current, until ctx ends.
func (c *Controller) followRegistry(ctx context.Context) {
	self, servers := c.member.Self, c.member.Cluster
	run.Loop{Every: time.Second, Wake: servers.Seen.Changed}.Run(ctx, func(ctx context.Context) error {
		seen := servers.Seen.Get()
		if entry, _ := seen.Server(self.Node); entry.ID != self.ID {
			c.owns.Set(false)
		} else if !c.owns.Get() && seen.Serving {
			// What was seen may be what this server remembers from its last run.
			records, err := registry.ReadServers(ctx, servers.Etcd)
			if err == nil && records.Servers[self.Node].Value.ID == self.ID {
				c.owns.Set(true)
				c.kube.Nodes.EnqueueAfter(c.cfg.Name, 0)
			}
		}
		return nil
	})
}

func (c *Controller) render(node *corev1.Node) {
	state := c.member.State.Get()
	setRole(node, names.LabelControlPlane, !c.cfg.Disable.APIServer)
	setRole(node, names.LabelEtcd, state.Phase != ownplan.Disabled)
	kube.SetFinalizer(node, names.Finalizer, state.Phase != ownplan.Disabled)

	switch state.Phase {
	case ownplan.Learner, ownplan.Voter:
		// The Node may show the removal a moment before this server learns of it.
		if node.Annotations[names.AnnotationRemovedName] != state.Name {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, names.AnnotationMemberName, state.Name)
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, names.AnnotationMemberAddress, c.cfg.IP().String())
		}
	case ownplan.Removed, ownplan.Retired, ownplan.Standby, ownplan.Disabled:
		delete(node.Annotations, names.AnnotationMemberName)
		delete(node.Annotations, names.AnnotationMemberAddress)
	case ownplan.Starting, ownplan.Joining:
	}
	if c.cfg.Disable.Agent {
		c.renderStatus(node)
	}
}

func setRole(node *corev1.Node, label string, has bool) {
	if !has {
		delete(node.Labels, label)
	} else if _, present := node.Labels[label]; !present {
		metav1.SetMetaDataLabel(&node.ObjectMeta, label, "true")
	}
}
