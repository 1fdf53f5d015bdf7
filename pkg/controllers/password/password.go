// Package password binds each agent's node name to the password with which it
// first enrolled, and frees the name when its Node is deleted.
package password

import (
	"context"
	"errors"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// registrationTime is how long a name stays taken while its kubelet has yet to register the Node.
const registrationTime = 15 * time.Minute

// entry holds a digest, which is enough because agents choose long random passwords.
type entry struct {
	Digest string    `json:"digest"`
	Since  time.Time `json:"since"`
}

func record(node string) cluster.Record[entry] {
	return cluster.Record[entry](cluster.AgentsPrefix + node)
}

// Controller is the node password controller.
type Controller struct {
	cluster *cluster.Cluster
	kube    *kube.Clients
}

// Register returns a controller whose handler runs with clients.
func Register(ctx context.Context, c *cluster.Cluster, clients *kube.Clients) *Controller {
	ctrl := &Controller{cluster: c, kube: clients}
	clients.Nodes.OnChange(ctx, "node-password", func(name string, node *corev1.Node) (*corev1.Node, error) {
		if node != nil || !c.Local.Get().Leads() {
			return node, nil
		}
		return nil, ctrl.free(ctx, name)
	})
	return ctrl
}

// free forgets whoever had the name of a Node that is gone. A server that is still running registers again.
func (c *Controller) free(ctx context.Context, name string) error {
	if exists, err := c.exists(ctx, name); err != nil || exists {
		return err
	}
	if _, isMember := c.cluster.Known().Members.OfNode(name); isMember {
		return nil
	}
	return errors.Join(record(name).Delete(ctx, c.cluster.Etcd), c.cluster.Unregister(ctx, name))
}

func (c *Controller) exists(ctx context.Context, name string) (bool, error) {
	_, err := c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	return !apierrors.IsNotFound(err), kube.IgnoreNotFound(err)
}

// Check refuses a name that is a server's, or another agent's. It returns the record's revision.
func (c *Controller) Check(ctx context.Context, name, password string) (int64, error) {
	standing, err := c.cluster.Standing(ctx)
	if err != nil {
		return 0, err
	}
	_, isMember := standing.Members.OfNode(name)
	if _, isServer := (cluster.Sighting{Standing: standing}).Server(name); isServer || isMember {
		return 0, serverapi.Errorf(http.StatusConflict, "the node name %q is a server's; choose another --node-name, or delete that Node if the server is gone", name)
	}
	stored, err := record(name).Get(ctx, c.cluster.Etcd)
	if err != nil || stored.Revision == 0 || token.Equal(stored.Value.Digest, token.Digest(password)) {
		return stored.Revision, err
	}
	// The deletion may have been missed, or the Node never made.
	if time.Since(stored.Value.Since) > registrationTime {
		if exists, err := c.exists(ctx, name); err != nil || !exists {
			return stored.Revision, err
		}
	}
	return 0, serverapi.Errorf(http.StatusConflict, "the node name %q belongs to another agent; choose another --node-name, or if this host replaces it, run `kubectl delete node %s`", name, name)
}

// Bind gives a name to the holder of password, unless Check refuses.
func (c *Controller) Bind(ctx context.Context, name, password string) error {
	revision, err := c.Check(ctx, name, password)
	if err != nil {
		return err
	}
	return record(name).Swap(ctx, c.cluster.Etcd, revision, entry{Digest: token.Digest(password), Since: time.Now()})
}

// Verify refuses any password but the one that the name is bound to.
func (c *Controller) Verify(ctx context.Context, name, password string) error {
	stored, err := record(name).Get(ctx, c.cluster.Etcd)
	if err == nil && !token.Equal(stored.Value.Digest, token.Digest(password)) {
		err = serverapi.Errorf(http.StatusUnauthorized, "the cluster does not know this node's password, perhaps because its Node was deleted; restart the agent to join again")
	}
	return err
}
