package leader

import (
	"maps"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// heardLife is how long a request counts after it was last made. Askers repeat theirs several times a second.
const heardLife = 3 * time.Second

// heard is the leader's memory of who is asking for what, from one reconcile to the next.
type heard struct {
	mu       sync.Mutex
	requests map[quorum.Request]span
	// leading is when this server began to lead, or zero.
	leading time.Time
}

type span struct {
	first, last time.Time
	// calls counts those that are asking right now.
	calls int
}

func (s span) expired(now time.Time) bool { return s.calls == 0 && now.Sub(s.last) > heardLife }

// note counts a call in (1) or out (-1), and reports whether any of its requests is new.
func (h *heard) note(requests []quorum.Request, call int, now time.Time) (fresh bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.requests == nil {
		h.requests = map[quorum.Request]span{}
	}
	for _, r := range requests {
		s, known := h.requests[r]
		if call < 0 && !known {
			continue
		} else if !known || s.expired(now) {
			// A server that has restarted asks under a new name, and has forgotten the old.
			maps.DeleteFunc(h.requests, func(old quorum.Request, _ span) bool {
				return r.Want == quorum.WantJoin && old.Want == r.Want && quorum.NodeOf(old.Name) == quorum.NodeOf(r.Name)
			})
			s.first, fresh = now, true
		}
		h.requests[r] = span{s.first, now, max(0, s.calls+call)}
	}
	return fresh
}

// fill adds the standbys, and the removals that are being asked for, to a view.
func (h *heard) fill(v *quorum.View, steadyAfter time.Duration, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.leading.IsZero() {
		h.leading = now
	}
	v.NewLeader = now.Sub(h.leading) < heardLife
	for r, s := range h.requests {
		_, met := v.Members.ByName(r.Name)
		switch joins := r.Want == quorum.WantJoin; {
		case s.expired(now), joins && met: // a name is good for one member only
			delete(h.requests, r)
		case joins:
			v.Standbys = append(v.Standbys, quorum.Standby{Name: r.Name, PeerURL: r.PeerURL, Steady: now.Sub(s.first) >= steadyAfter})
		default:
			v.Pending = append(v.Pending, r)
		}
	}
}

func (h *heard) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests, h.leading = nil, time.Time{}
}

// stillStandby answers a standby from the last observation, which spares a round of probes for each of its calls.
func (c *Controller) stillStandby(requests []quorum.Request) (serverapi.MemberReply, bool) {
	o := c.latest.Get()
	if o == nil || time.Since(o.at) > observationLife || len(requests) != 1 {
		return serverapi.MemberReply{}, false
	}
	view := o.View
	view.Requests = requests
	verdicts := quorum.Decide(view).Verdicts
	return serverapi.MemberReply{Verdicts: verdicts}, verdicts[0].Refusal != nil && verdicts[0].Refusal.Reason == quorum.OnStandby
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
	if o := c.latest.Get(); o != nil && time.Since(o.at) < observationLife {
		return o.View, true
	}
	return quorum.View{}, false
}
