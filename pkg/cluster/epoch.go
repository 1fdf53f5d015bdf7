package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

const (
	// epochPatience is the longest that a start waits for peers before it serves clients.
	epochPatience = 2 * time.Second
	epochInterval = 3 * time.Second
)

// Known returns the cluster as this server remembers it.
func (c *Cluster) Known() serverapi.Standing { return c.known.Get() }

// Current reports whether the data of a cluster may be served: the peers have
// been asked, and none knows of a later reset.
func (c *Cluster) Current(id membership.ID) bool {
	known := c.Known().ClusterID
	return c.Checked.Get() && (known == 0 || known == id)
}

// remember takes a standing of this cluster, or of one that has succeeded it.
func (c *Cluster) remember(s serverapi.Standing) {
	c.remembering.Lock()
	defer c.remembering.Unlock()
	known := c.Known()
	same := known.ClusterID == 0 || known.ClusterID == s.ClusterID
	if s.Equal(known) || s.Epoch < known.Epoch || (s.Epoch == known.Epoch && !same) {
		return
	}
	if !same && s.Origin != "" && s.Origin != known.Origin {
		return // the destination of a move takes no server with it
	}
	if !same {
		logrus.Warnf("The cluster has been reset (epoch %d); this server drops its part in the old one", s.Epoch)
	}
	c.known.Set(s)
	c.Refresh()
	if err := datadir.WriteJSON(c.dir.Peers(), s); err != nil {
		c.trouble.Warnf("Cannot remember this server's peers: %v", err)
	}
}

// FollowEpoch asks the other servers whether the cluster has been reset, at
// once and then every few seconds, until ctx ends.
func (c *Cluster) FollowEpoch(ctx context.Context) {
	var rivalry logging.Once
	for {
		rivals := c.askEpochs(ctx)
		c.Rivals.Set(rivals)
		c.Checked.Set(true)
		if len(rivals) > 0 {
			rivalry.Warnf("%v belong to a rival reset of this cluster; run `quorate status`", rivals)
		}
		if !watched.Pause(ctx, epochInterval, nil) {
			return
		}
	}
}

func (c *Cluster) askEpochs(ctx context.Context) (rivals []string) {
	ctx, cancel := context.WithTimeout(ctx, epochPatience)
	defer cancel()
	for url, theirs := range serverapi.Recall.CallAll(ctx, c.API, c.ServerURLs(), serverapi.None{}) {
		switch known := c.Known(); {
		case theirs.Epoch > known.Epoch:
			c.remember(theirs)
		case theirs.Epoch == known.Epoch && theirs.ClusterID != known.ClusterID && theirs.ClusterID != 0 && known.ClusterID != 0:
			rivals = append(rivals, url)
		}
	}
	slices.Sort(rivals)
	return rivals
}

// RecordEpoch puts the epoch into etcd, so that a restore from a lone snapshot can go beyond it.
func (c *Cluster) RecordEpoch(ctx context.Context) error {
	stored, err := EpochRecord.Get(ctx, c.Etcd)
	if epoch := c.Known().Epoch; err == nil && stored.Value < epoch {
		err = EpochRecord.Put(ctx, c.Etcd, epoch)
	}
	return err
}
