package admission

import (
	"context"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/pki/token"
)

// Passwords checks the password to which each agent's node name is bound, and frees a name and its addresses when its Node is deleted.
type Passwords struct {
	cluster *cluster.Cluster
	kube    *kube.Clients
}

// RegisterPasswords returns a controller whose handler runs with clients.
func RegisterPasswords(ctx context.Context, c *cluster.Cluster, clients *kube.Clients) *Passwords {
	ctrl := &Passwords{cluster: c, kube: clients}
	clients.Nodes.OnChange(ctx, "node-password", func(name string, node *corev1.Node) (*corev1.Node, error) {
		if node != nil || !c.Local.Get().Leads() {
			return node, nil
		}
		return nil, ctrl.free(ctx, name)
	})
	return ctrl
}

// free forgets whoever had the name of a Node that is gone.
func (c *Passwords) free(ctx context.Context, name string) error {
	if _, err := c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return errors.Join(registry.ForgetAgent(ctx, c.cluster.Etcd, name), registry.Release(ctx, c.cluster, name))
}

// Verify refuses any password but the one that the name is bound to.
func (c *Passwords) Verify(ctx context.Context, name, password string) error {
	stored, err := registry.AgentRecord(name).Get(ctx, c.cluster.Etcd)
	if err == nil && !token.Equal(stored.Value.Digest, token.Digest(password)) {
		err = serverapi.Errorf(http.StatusUnauthorized, "the cluster does not know this node's password, perhaps because its Node was deleted; restart the agent to join again")
	}
	return err
}
