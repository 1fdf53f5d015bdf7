package quorum

import (
	"slices"
	"time"
)

// heardLife is how long a request counts after it was last made. Askers repeat theirs several times a second.
const heardLife = 3 * time.Second

// Memory is what a leader remembers from one view to the next, and the next leader lacks: who is
// asking for what, and how the learner is doing. The zero value is ready. It is not safe for concurrent use.
type Memory struct {
	// heard is in the order of first asking.
	heard []heard
	// leading is when this server began to lead, or zero.
	leading time.Time
	learner stallWatch
}

type heard struct {
	Request
	first, last time.Time
	// calls counts those that are asking right now.
	calls int
}

func (h heard) expired(now time.Time) bool { return h.calls == 0 && now.Sub(h.last) > heardLife }

func (m *Memory) find(r Request) int {
	return slices.IndexFunc(m.heard, func(h heard) bool { return h.Request == r })
}

// BeginCall notes a call's requests, which count for as long as it lasts. It reports whether any of them is new.
func (m *Memory) BeginCall(requests []Request, now time.Time) (fresh bool) {
	for _, r := range requests {
		if i := m.find(r); i >= 0 && !m.heard[i].expired(now) {
			m.heard[i].last = now
			m.heard[i].calls++
			continue
		}
		// A server that has restarted asks under a new name, and has forgotten the old.
		m.heard = slices.DeleteFunc(m.heard, func(old heard) bool {
			return old.Request == r || (r.Want == WantJoin && old.Want == WantJoin && NodeOf(old.Name) == NodeOf(r.Name))
		})
		m.heard, fresh = append(m.heard, heard{Request: r, first: now, last: now, calls: 1}), true
	}
	return fresh
}

// EndCall notes that a call has been answered. Its requests count for a little longer.
func (m *Memory) EndCall(requests []Request, now time.Time) {
	for _, r := range requests {
		i := m.find(r)
		if i < 0 {
			continue
		}
		h := &m.heard[i]
		if h.expired(now) {
			h.first = now
		}
		h.last, h.calls = now, max(0, h.calls-1)
	}
}

// HearLearner takes a learner's report. settled is the index that a healthy member has applied.
func (m *Memory) HearLearner(id ID, progress Progress, settled uint64, now time.Time) {
	m.learner.hear(id, progress, settled, now)
}

// Forget is for a server that no longer leads: it has heard nothing because nobody tells it.
func (m *Memory) Forget() { m.heard, m.leading, m.learner.id = nil, time.Time{}, 0 }

// Findings is what a leader has found out besides the probes.
type Findings struct {
	Now time.Time
	// Lapsed lists the members whose Lease has lapsed for both thresholds.
	Lapsed []ID
	// Servers counts those in the registry.
	Servers int
	// Comparing is set while the members' contents are being compared.
	Comparing bool
	// SteadyAfter is how long a standby must have asked before it replaces a voter.
	SteadyAfter time.Duration
}

// Complete adds to a view whose members have just been probed all that depends on time:
// which members are NotReady or Stalled, who is asking for what, and whether the leader is new.
func (m *Memory) Complete(v *View, f Findings) {
	// While no Lease can be renewed, not even the leader's, a lapse says nothing.
	renewable := !slices.Contains(f.Lapsed, v.Leader)
	for i, member := range v.Members {
		v.Members[i].NotReady = renewable && slices.Contains(f.Lapsed, member.ID)
	}
	m.learner.mark(v.Members, f.Comparing, f.Now)

	if m.leading.IsZero() {
		m.leading = f.Now
	}
	v.NewLeader, v.Memberless = f.Now.Sub(m.leading) < heardLife, f.Servers-len(v.Members)
	m.heard = slices.DeleteFunc(m.heard, func(h heard) bool {
		_, met := v.Members.ByName(h.Name)
		return h.expired(f.Now) || (h.Want == WantJoin && met) // a name is good for one member only
	})
	for _, h := range m.heard {
		if h.Want == WantJoin {
			v.Standbys = append(v.Standbys, Standby{Name: h.Name, PeerURL: h.PeerURL, Steady: f.Now.Sub(h.first) >= f.SteadyAfter})
		} else {
			v.Pending = append(v.Pending, h.Request)
		}
	}
}

// MarkUnregistered lists the Nodes of the standbys that the registry has released.
func (v *View) MarkUnregistered(released func(node string) bool) {
	for _, s := range v.Standbys {
		if released(s.Node()) {
			v.Unregistered = append(v.Unregistered, s.Node())
		}
	}
}

// StillStandby answers a standby's repeated request from an earlier view, which spares a round of probes for each of its calls.
func (v View) StillStandby(requests []Request) ([]Verdict, bool) {
	if len(requests) != 1 {
		return nil, false
	}
	v.Requests = requests
	verdicts := Decide(v).Verdicts
	return verdicts, verdicts[0].Refusal != nil && verdicts[0].Refusal.Reason == OnStandby
}
