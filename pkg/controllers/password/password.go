// Package password checks the password to which each agent's node name is
// bound, and frees a name and its addresses when its Node is deleted.
package password

import (
	"context"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/internal/admission"
	"quorate.dev/quorate/internal/agents"
	"quorate.dev/quorate/internal/registry"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// Controller is the node password controller.
type Controller struct {
	cluster *cluster.Cluster
	kube    *kube.Clients
	gate    *admission.Gate
}

// Register returns a controller whose handler runs with clients.
func Register(ctx context.Context, c *cluster.Cluster, clients *kube.Clients) *Controller {
	ctrl := &Controller{cluster: c, kube: clients, gate: admission.NewGate(c, clients)}
	clients.Nodes.OnChange(ctx, "node-password", func(name string, node *corev1.Node) (*corev1.Node, error) {
		if node != nil || !c.Local.Get().Leads() {
			return node, nil
		}
		return nil, ctrl.free(ctx, name)
	})
	return ctrl
}

// free forgets whoever had the name of a Node that is gone.
func (c *Controller) free(ctx context.Context, name string) error {
	if _, err := c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return errors.Join(registry.AgentRecord(name).Delete(ctx, c.cluster.Etcd), agents.ReportRecord(name).Delete(ctx, c.cluster.Etcd),
		registry.Release(ctx, c.cluster, name))
}

// Check refuses a name that is a server's, or another agent's. It returns the record's revision.
func (c *Controller) Check(ctx context.Context, name, password string) (int64, error) {
	stored, err := registry.AgentRecord(name).Get(ctx, c.cluster.Etcd)
	if err == nil {
		err = c.gate.CheckAgent(ctx, serverapi.NodeRequest{Node: name, Password: password})
	}
	if err != nil {
		return 0, err
	}
	return stored.Revision, nil
}

// Bind gives a name to the holder of password, unless Check refuses.
func (c *Controller) Bind(ctx context.Context, name, password string) error {
	return c.gate.BindAgent(ctx, serverapi.NodeRequest{Node: name, Password: password})
}

// Verify refuses any password but the one that the name is bound to.
func (c *Controller) Verify(ctx context.Context, name, password string) error {
	stored, err := registry.AgentRecord(name).Get(ctx, c.cluster.Etcd)
	if err == nil && !token.Equal(stored.Value.Digest, token.Digest(password)) {
		err = serverapi.Errorf(http.StatusUnauthorized, "the cluster does not know this node's password, perhaps because its Node was deleted; restart the agent to join again")
	}
	return err
}
