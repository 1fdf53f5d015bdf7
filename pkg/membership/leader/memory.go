package leader

import (
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// remember gives access to the leader's memory, and the time. use must not wait for anything.
func (c *Controller) remember(use func(m *quorum.Memory, now time.Time)) {
	c.memoryMu.Lock()
	defer c.memoryMu.Unlock()
	use(&c.memory, time.Now())
}

// Declare passes on what EtcdCluster asks for. Nil means that it is not known.
func (c *Controller) Declare(d *quorum.Declaration) {
	if old := c.declared.Get(); (old == nil) != (d == nil) || (d != nil && *old != *d) {
		c.declared.Set(d)
		c.wake.Fire()
	}
}

// View returns the leader's last observation, if this server leads and it is fresh.
func (c *Controller) View() (quorum.View, bool) {
	if o := c.latest.Get(); o != nil && time.Since(o.at) < quorum.ViewLife {
		return o.View, true
	}
	return quorum.View{}, false
}
