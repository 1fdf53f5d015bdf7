package cluster

import (
	"time"

	"quorate.dev/quorate/pkg/cluster/model"
)

// Known returns the cluster as this server remembers it.
func (c *Cluster) Known() model.Roster { return c.known.Get() }

// remember takes the members and servers that a quorum has just listed.
func (c *Cluster) remember(list model.Roster) {
	c.remembering.Lock()
	defer c.remembering.Unlock()
	c.memory.Confirm(list, time.Now())
	c.publish()
}

// publish shows and stores what has changed in memory. Its callers come back every few seconds, which repeats a write that failed.
func (c *Cluster) publish() {
	if !c.memory.Peers.Equal(c.Known()) {
		c.known.Set(c.memory.Peers)
		c.Refresh()
	}
	if err := c.memory.Save(c.store.RememberPeers); err != nil {
		c.trouble.Warnf("Cannot remember this server's peers, retrying: %v", err)
	}
}
