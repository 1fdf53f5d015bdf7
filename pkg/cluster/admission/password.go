package admission

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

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
	// deletions holds, by name, the etcd revision at which a Node was deleted, until that has been acted on.
	deletions sync.Map
}

// RegisterPasswords returns a controller whose handler runs with clients.
func RegisterPasswords(ctx context.Context, c *cluster.Cluster, clients *kube.Clients) (*Passwords, error) {
	ctrl := &Passwords{cluster: c, kube: clients}
	clients.Nodes.OnChange(ctx, "node-password", func(name string, node *corev1.Node) (*corev1.Node, error) {
		revision, deleted := ctrl.deletions.Load(name)
		if deleted && node == nil && c.Local.Get().Leads() {
			if err := ctrl.free(ctx, name, revision.(int64)); err != nil {
				return nil, err
			}
		}
		ctrl.deletions.CompareAndDelete(name, revision)
		return node, nil
	})
	_, err := clients.Nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: ctrl.noteDeletion})
	return ctrl, err
}

// noteDeletion takes the revision from the Node's last state, which wrangler does not pass on.
func (c *Passwords) noteDeletion(object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	if node, ok := object.(*corev1.Node); ok {
		revision, _ := strconv.ParseInt(node.ResourceVersion, 10, 64)
		c.deletions.Store(node.Name, revision)
		c.kube.Nodes.Enqueue(node.Name)
	}
}

// free forgets whoever had the name of a Node that was deleted at a revision. An agent that has taken the name since keeps it.
func (c *Passwords) free(ctx context.Context, name string, deleted int64) error {
	if _, err := c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return errors.Join(registry.ForgetAgent(ctx, c.cluster.Etcd, name, deleted), registry.Release(ctx, c.cluster, name))
}

// Verify refuses any password but the one that the name is bound to.
func (c *Passwords) Verify(ctx context.Context, name, password string) error {
	stored, err := registry.AgentRecord(name).Get(ctx, c.cluster.Etcd)
	if err == nil && !token.Equal(stored.Value.Digest, token.Digest(password)) {
		err = serverapi.Errorf(http.StatusUnauthorized, "the cluster does not know this node's password, perhaps because its Node was deleted; restart the agent to join again")
	}
	return err
}
