package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/tests/harness"
)

// A history is what has happened to one server in this round, as far as it excuses a change of its member.
type history struct {
	// requests counts the removals that were asked for and have not been seen.
	requests int
	// ailing is set once it has been down, frozen or cut off, and lost once its data is.
	ailing, lost bool
	restarted    bool
	// silent is set once its host has been without power.
	silent bool
	// out is set once an operator's request is all that explains its removal.
	out bool
}

// A judge watches the member list through every server, all the time.
type judge struct {
	mu sync.Mutex
	// cluster is the only one that may answer, and replaced lists those before it.
	cluster  uint64
	replaced []uint64
	// since is when the last of those was killed. What was asked earlier may still be answered by it.
	since     time.Time
	histories map[string]*history
	// smallest is the lowest size declared in this round, or zero.
	smallest int
	// members is the latest list, which came at answered.
	members  harness.Members
	answered time.Time
	broken   error
}

func startJudge(t *testing.T, servers []*harness.Server) *judge {
	j := &judge{}
	j.newRound(0)
	for _, s := range servers {
		harness.Repeat(t, 300*time.Millisecond, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			asked := time.Now()
			list, err := harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.MemberListResponse, error) {
				return c.MemberList(ctx)
			})
			if err == nil {
				j.see(asked, list)
			}
			return err
		})
		harness.Repeat(t, time.Second, func(ctx context.Context) error { return j.probeWrites(ctx, s) })
	}
	return j
}

func (j *judge) newRound(size int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.histories, j.smallest = map[string]*history{}, size
}

func (j *judge) of(node string) *history {
	if j.histories[node] == nil {
		j.histories[node] = &history{}
	}
	return j.histories[node]
}

func (j *judge) note(s *harness.Server, change func(*history)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(j.of(s.Name))
}

func (j *judge) noteSize(size int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.smallest == 0 || (size != 0 && size < j.smallest) {
		j.smallest = size
	}
}

// latest returns a member list no older than since, or nil.
func (j *judge) latest(since time.Time) harness.Members {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.answered.Before(since) {
		return nil
	}
	return j.members
}

func (j *judge) votes(s *harness.Server) bool {
	m, err := j.latest(time.Time{}).Of(s)
	return err == nil && !m.Learner
}

func (j *judge) verdict() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.broken
}

// expectNewCluster is called while no server runs. From then on the old cluster may not answer again.
func (j *judge) expectNewCluster() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.replaced, j.cluster, j.members, j.answered = append(j.replaced, j.cluster), 0, nil, time.Time{}
	j.since = time.Now()
}

func (j *judge) blame(format string, args ...any) {
	j.broken = errors.Join(j.broken, fmt.Errorf(time.Now().Format("15:04:05.000 ")+format, args...))
}

// checkCluster holds the promise that there is never more than one.
func (j *judge) checkCluster(id uint64, deed string) {
	if !slices.Contains(j.replaced, id) {
		j.cluster = cmp.Or(j.cluster, id)
	}
	if j.cluster != id {
		j.blame("a second cluster, %x, %s", id, deed)
	}
}

func (j *judge) see(asked time.Time, list *clientv3.MemberListResponse) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if asked.Before(j.since) {
		return
	}
	j.checkCluster(list.Header.ClusterId, "has answered")
	if asked.Before(j.answered) { // it may be older than the last
		return
	}
	var now harness.Members
	for _, m := range list.Members {
		now = append(now, harness.Member{ID: m.ID, Name: m.Name, Learner: m.IsLearner})
	}
	lacks := func(ms harness.Members, m harness.Member) bool {
		return !slices.ContainsFunc(ms, func(other harness.Member) bool { return other.ID == m.ID })
	}
	arrived := slices.DeleteFunc(slices.Clone(now), func(m harness.Member) bool { return !lacks(j.members, m) })
	surplus := 0
	if j.smallest > 0 {
		surplus = len(j.members) + len(arrived) - j.smallest
	}
	for _, m := range j.members {
		switch h := j.of(m.Node()); {
		case m.Learner || !lacks(now, m):
		case h.lost, h.ailing && j.smallest > 0: // replaced by its own server, or by a standby
		case surplus > 0:
			surplus--
		case h.requests > 0:
			h.requests, h.out = h.requests-1, j.smallest == 0
		default:
			j.blame("voter %s was removed, and nothing asked for that", m.Name)
		}
	}
	for _, m := range arrived {
		if h := j.of(m.Node()); h.out && !h.restarted {
			j.blame("%s is back from its removal without a restart", m.Node())
		}
	}
	j.members, j.answered = now, time.Now()
}
