package cluster

import (
	"time"

	"quorate.dev/quorate/pkg/serverapi"
)

// Known returns the cluster as this server remembers it.
func (c *Cluster) Known() serverapi.Standing { return c.known.Get() }

// remember takes the members and servers that a quorum has just confirmed.
// Whether to join another cluster is for FollowEpoch to decide.
func (c *Cluster) remember(s serverapi.Standing) {
	c.remembering.Lock()
	defer c.remembering.Unlock()
	known := c.Known()
	if !c.isOwn(s) || s.Epoch < known.Epoch {
		return
	}
	c.stretch = c.stretch.Extend(time.Now())
	if !s.Equal(known) {
		c.known.Set(s)
		c.Refresh()
	}
	c.save()
}

func (c *Cluster) isOwn(s serverapi.Standing) bool {
	known := c.Known().ClusterID
	return known == 0 || known == s.ClusterID
}

// save writes what has changed. Its callers come back every few seconds, which repeats a write that failed.
func (c *Cluster) save() {
	if err := c.files.Save(c.Known(), c.epochs); err != nil {
		c.trouble.Warnf("Cannot remember this server's peers, retrying: %v", err)
	}
}
