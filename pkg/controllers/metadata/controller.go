// Package metadata keeps a server's own Node true to what the server is: its
// role labels and its member's annotations. For a server that runs no kubelet,
// it also registers the Node and keeps it Ready.
package metadata

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/seat"
	"quorate.dev/quorate/pkg/watched"
)

// Controller is the metadata controller.
type Controller struct {
	cfg  *config.Server
	kube *kube.Clients
	seat *seat.Seat
}

// Register returns a controller whose handler runs with clients.
func Register(ctx context.Context, cfg *config.Server, clients *kube.Clients, s *seat.Seat) *Controller {
	c := &Controller{cfg: cfg, kube: clients, seat: s}
	clients.Nodes.OnChange(ctx, "etcd-metadata", func(name string, node *corev1.Node) (*corev1.Node, error) {
		if name != cfg.Name || node == nil || node.DeletionTimestamp != nil {
			return node, nil
		}
		_, _, err := clients.UpdateNode(ctx, node, c.render)
		return node, err
	})
	return c
}

// Run reconciles the Node whenever the server's member changes, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	for {
		_, changed := c.seat.State.Watch()
		c.kube.Nodes.EnqueueAfter(c.cfg.Name, 0)
		if !watched.Pause(ctx, time.Hour, changed) {
			return
		}
	}
}

func (c *Controller) render(node *corev1.Node) {
	state := c.seat.State.Get()
	setRole(node, names.LabelControlPlane, !c.cfg.Disable.APIServer)
	setRole(node, names.LabelEtcd, state.Phase != seat.Disabled)
	kube.SetFinalizer(node, names.Finalizer, state.Phase != seat.Disabled)

	switch state.Phase {
	case seat.Learner, seat.Voter:
		// The Node may show the removal a moment before this server learns of it.
		if node.Annotations[names.AnnotationRemovedName] != state.Name {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, names.AnnotationMemberName, state.Name)
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, names.AnnotationMemberAddress, c.cfg.IP().String())
		}
	case seat.Removed, seat.Retired, seat.Standby, seat.Disabled:
		delete(node.Annotations, names.AnnotationMemberName)
		delete(node.Annotations, names.AnnotationMemberAddress)
	case seat.Starting, seat.Joining:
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
