// Package failover replaces a leader that has died or fallen silent, without waiting for raft's election timeout.
//
// Each voter keeps a request open to the leader's server, which answers it after 50 ms. When a
// majority of the voters has lost the leader, the most up-to-date one campaigns at once. One
// server's opinion changes nothing. Raft still decides the vote, so a mistake here costs an
// election and never a write. Wherever this package does nothing, raft's own timeout applies.
package failover

import (
	"context"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// askWait is how long a voter that is asked waits to lose the leader too. Their beats are not in step.
	askWait = 2 * beatInterval
	// turnGap is the least time that a candidate has to win before the next one tries.
	turnGap = 60 * time.Millisecond
)

// leadership is one leader in one term.
type leadership struct {
	Leader quorum.ID `json:"leader"`
	Term   uint64    `json:"term"`
}

// A pulse answers a beat.
type pulse struct {
	leadership
	// Stopped is set if the server runs no member.
	Stopped bool `json:"stopped,omitempty"`
	// Stalled is set while its disk is. Its raft then stands still, and keeps naming the last leader.
	Stalled bool `json:"stalled,omitempty"`
}

var (
	// beat says, after beatInterval, who leads.
	beat = serverapi.Route[serverapi.None, pulse]{Path: "/v1/leader/beat", Access: model.Servers}
	// ask returns the server's Report of a leadership, or the zero value if it has not lost that leader.
	ask = serverapi.Route[leadership, Report]{Path: "/v1/leader/lost", Access: model.Servers}
)

// Watcher is one server's part in a failover.
type Watcher struct {
	local *watched.Value[*etcd.Member]
	seen  *watched.Value[cluster.Observed]
	api   *serverapi.Client
	// lost is the zero value while the leader answers.
	lost     watched.Value[loss]
	detector detector
}

type loss struct {
	Report
	// late is the detector's, and scales the waits for other voters.
	late time.Duration
}

// New returns a Watcher for a server with a member, what it has last learned of its cluster, and a client of the others.
func New(local *watched.Value[*etcd.Member], seen *watched.Value[cluster.Observed], api *serverapi.Client) *Watcher {
	return &Watcher{local: local, seen: seen, api: api}
}

// Serve adds the routes that the other voters call.
func (w *Watcher) Serve(mux *serverapi.Mux) {
	beat.Serve(mux, func(ctx context.Context, _ serverapi.None) (p pulse, err error) {
		watched.Pause(ctx, beatInterval, nil)
		m := w.local.Get()
		if p.Stopped = m == nil || watched.Closed(m.Stopped()); !p.Stopped {
			p.Term, p.Leader = m.Leadership()
			p.Stalled = m.Disk().Stalled(time.Now())
		}
		return p, nil
	})
	ask.Serve(mux, func(ctx context.Context, l leadership) (Report, error) {
		ctx, cancel := context.WithTimeout(ctx, askWait)
		defer cancel()
		own, _ := w.lost.Await(ctx, func(own loss) bool { return own.Leader == l.Leader && own.Term == l.Term }) // the caller checks it too
		return own.Report, nil
	})
}

// following is the local member, and the leader that it knew last.
type following struct {
	local *etcd.Member
	leadership
}

// Run watches each leader in turn, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var mu sync.Mutex
	var last following
	run.While(ctx, func() (following, <-chan struct{}) {
		mu.Lock()
		defer mu.Unlock()
		m, changed := w.local.Watch()
		if m == nil || m != last.local {
			last = following{local: m}
		}
		if m == nil {
			return last, changed
		}
		changed = m.LeaderChanged()
		// An election is under way while there is no leader, and this server may have a turn in it.
		if term, leader := m.Leadership(); leader != 0 {
			last.leadership = leadership{leader, term}
		}
		if !w.canReplace(last) {
			return following{}, changed
		}
		return last, changed
	}, w.follow)
}

// canReplace reports whether the local member votes, follows another, and could have a majority without that one.
func (w *Watcher) canReplace(f following) bool {
	if f.Leader == 0 || f.Leader == f.local.ID() || watched.Closed(f.local.Stopped()) {
		return false
	}
	voters := f.local.Listed().Voters()
	_, votes := voters.ByID(f.local.ID())
	return votes && len(voters) >= 3
}

// follow keeps w.lost true to one leader, and acts on it.
func (w *Watcher) follow(ctx context.Context, f following) {
	defer w.lost.Set(loss{})
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() {
		run.While(ctx, w.lost.Watch, func(ctx context.Context, own loss) { w.replace(ctx, f, own) })
	})
	leader := target{f.Leader, func(p pulse) bool { return p.leadership == f.leadership }}
	w.detect(ctx, f.local, leader, w.detector.forNewLeader(f.local.ElectionTimeout()), func(d detector) {
		w.detector = d
		if was := w.lost.Get() != (loss{}); d.lost() && !was {
			w.lost.Set(loss{Report{Voter: f.local.ID(), Leader: f.Leader, Term: f.Term, Commit: f.local.Committed()}, d.late})
		} else if was && !d.lost() {
			w.lost.Set(loss{})
		}
	})
}
