package registry

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/kube"
)

const (
	sweepInterval = time.Second
	// silenceLimit is how long a server without a Node may fail to answer before its entry goes.
	silenceLimit = 5 * time.Second
	callTimeout  = time.Second
)

// Release drops the entry under the name of a deleted Node, unless it is [Needed].
// A server that stays only for its API is marked instead, so that it gets no member.
func Release(ctx context.Context, c *cluster.Cluster, node string) error {
	return release(ctx, c, node, func(model.Server) bool { return true })
}

// Withdraw is Release for one server. It leaves the entry of another that has taken its name.
func Withdraw(ctx context.Context, c *cluster.Cluster, server model.Server) error {
	return release(ctx, c, server.Node, func(entry model.Server) bool { return entry.ID == server.ID })
}

func release(ctx context.Context, c *cluster.Cluster, node string, meant func(model.Server) bool) error {
	records, err := ReadServers(ctx, c.Etcd)
	entry, listed := records.Servers[node]
	if err != nil || !listed || !meant(entry.Value) {
		return err
	}
	list, err := c.Roster(ctx)
	if err != nil {
		return err
	}
	switch records.AfterDeletion(list, node) {
	case Keep:
		return nil
	case MarkDeleted:
		details, _ := records.Details(node)
		details.NodeDeleted = true
		return records.Change().putDetails(node, details).Commit(ctx, c.Etcd)
	}
	if err := records.Change().dropServer(node).Commit(ctx, c.Etcd); err != nil {
		return err
	}
	logrus.Infof("Dropped server %s from the list of servers, as it has no Node", node)
	c.Refresh()
	return nil
}

// Sweep is for the leader. It drops the entries of servers that have no Node
// and do not answer. They would halt upgrades, with no Node left to delete. They
// come from servers that gave up joining, and from stored data. It returns when ctx ends.
func Sweep(ctx context.Context, c *cluster.Cluster, clients *kube.Clients) {
	var trouble logging.Once
	var silentSince map[model.Server]time.Time
	for watched.Pause(ctx, watched.Beat(sweepInterval), nil) {
		before := silentSince
		silentSince = map[model.Server]time.Time{}
		if !clients.Nodes.Informer().HasSynced() {
			continue
		}
		for _, entry := range Dispensable(c.Known()) {
			if _, err := clients.Nodes.Cache().Get(entry.Node); err == nil || answers(ctx, c, entry) {
				continue
			}
			since, silent := before[entry]
			if !silent {
				since = time.Now()
			}
			silentSince[entry] = since
			if time.Since(since) < silenceLimit {
				continue
			}
			// The cache may be behind.
			_, err := clients.CoreV1().Nodes().Get(ctx, entry.Node, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				err = Withdraw(ctx, c, entry)
			}
			if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrConflict) {
				trouble.Warnf("Cannot drop server %s, which has no Node and does not answer: %v", entry.Node, err)
			}
		}
	}
}

func answers(ctx context.Context, c *cluster.Cluster, entry model.Server) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	live, err := serverapi.Identify.Call(ctx, c.API, entry.URL, serverapi.None{})
	return err == nil && live.ID == entry.ID
}
