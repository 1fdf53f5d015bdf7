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
	// out is set once an operator's request is all that explains its removal.
	out bool
}

// A judge watches the member list through every server, all the time.
type judge struct {
	mu        sync.Mutex
	cluster   uint64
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

func (j *judge) see(asked time.Time, list *clientv3.MemberListResponse) {
	j.mu.Lock()
	defer j.mu.Unlock()
	blame := func(format string, args ...any) {
		j.broken = errors.Join(j.broken, fmt.Errorf(time.Now().Format("15:04:05.000 ")+format, args...))
	}
	if j.cluster = cmp.Or(j.cluster, list.Header.ClusterId); j.cluster != list.Header.ClusterId {
		blame("a second cluster, %x, has answered", list.Header.ClusterId)
	}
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
			blame("voter %s was removed, and nothing asked for that", m.Name)
		}
	}
	for _, m := range arrived {
		if h := j.of(m.Node()); h.out && !h.restarted {
			blame("%s is back from its removal without a restart", m.Node())
		}
	}
	j.members, j.answered = now, time.Now()
}
