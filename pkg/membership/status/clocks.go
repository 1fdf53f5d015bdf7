package status

import (
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// leaseClock times each member's silence on this server's own clock. A Lease's
// renewTime is only compared with its last value, so no skew can fake a renewal or an expiry.
type leaseClock struct {
	mu      sync.Mutex
	members map[string]*renewal
}

type renewal struct {
	stamp *metav1.MicroTime
	// at is when the stamp last changed, or failing that when the member was first noticed.
	at time.Time
	// witnessed is set once the stamp has been seen to change.
	witnessed bool
}

func newLeaseClock() *leaseClock { return &leaseClock{members: map[string]*renewal{}} }

func (c *leaseClock) entry(name string, now time.Time) *renewal {
	if c.members[name] == nil {
		c.members[name] = &renewal{at: now}
	}
	return c.members[name]
}

func (c *leaseClock) saw(name string, stamp *metav1.MicroTime, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.entry(name, now)
	if !r.stamp.Equal(stamp) {
		r.witnessed = r.stamp != nil
		r.stamp, r.at = stamp, now
	}
}

func (c *leaseClock) silence(name string, now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return now.Sub(c.entry(name, now).at)
}

// inherit takes over a published lapse, unless this server has seen better.
func (c *leaseClock) inherit(published api.Member, t config.Heartbeat, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	since := now.Add(-t.Unknown)
	if published.State == api.StateNotReady {
		since = since.Add(-t.NotReady)
	}
	if r := c.entry(published.Name, now); published.Reason == api.ReasonLeaseExpired && !r.witnessed && since.Before(r.at) {
		r.at = since
	}
}

// keep forgets all but these members.
func (c *leaseClock) keep(members quorum.Members) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.members, func(name string, _ *renewal) bool {
		_, listed := members.ByName(name)
		return !listed
	})
}

// steadyTime outlasts an election, so that one does not rewrite every Node.
const steadyTime = 3 * time.Second

// steadier holds when each member was last healthy.
type steadier map[quorum.ID]time.Time

// apply counts a member as healthy until it has failed its probes for steadyTime.
func (s steadier) apply(members quorum.Members, now time.Time) quorum.Members {
	members = slices.Clone(members)
	maps.DeleteFunc(s, func(_ quorum.ID, at time.Time) bool { return now.Sub(at) > steadyTime })
	for i, m := range members {
		if m.Health == quorum.Healthy {
			s[m.ID] = now
		} else if _, lately := s[m.ID]; lately {
			members[i].Health = quorum.Healthy
		}
	}
	return members
}
