package hashcheck

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

// replyWait is how long a call waits for a hash. One of a large database outlasts a call, so the leader asks again.
const replyWait = 10 * time.Second

type question struct {
	ID       membership.ID `json:"id"`
	Revision int64         `json:"revision"`
}

type reply struct {
	Done bool `json:"done"`
	Hash Hash `json:"hash"`
}

type verdict struct {
	ID       membership.ID `json:"id"`
	Revision int64         `json:"revision"`
	Agreed   bool          `json:"agreed"`
}

// A change to what is hashed takes a new path, or servers of two releases would find each other corrupt.
var (
	hashRoute    = serverapi.Route[question, reply]{Path: "/v1/member/hash", Access: serverapi.Servers}
	verdictRoute = serverapi.Route[verdict, serverapi.None]{Path: "/v1/member/verdict", Access: serverapi.Servers}
)

var errNotAsked = errors.New("this server has not hashed that member at that revision")

// hashing holds the latest hash that the leader has asked for.
type hashing struct {
	mu  sync.Mutex
	job *job
}

type job struct {
	question
	member *etcd.Member
	began  time.Time
	cancel context.CancelFunc
	// hash and err are set once done has closed.
	done chan struct{}
	hash Hash
	err  error
}

// start returns the job for a question. One that has finished is never reused: the disk may have changed since.
func (h *hashing) start(ctx context.Context, m *etcd.Member, q question) *job {
	h.mu.Lock()
	defer h.mu.Unlock()
	if old := h.job; old != nil && old.question == q && !watched.Closed(old.done) {
		return old
	} else if old != nil {
		old.cancel()
	}
	ctx, cancel := context.WithTimeout(ctx, hashTimeout)
	j := &job{question: q, member: m, began: time.Now(), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(j.done)
		defer cancel()
		if j.err = m.CatchUp(ctx); j.err == nil {
			j.hash, j.err = hashAt(ctx, m, q.Revision)
		}
	}()
	h.job = j
	return j
}

func (h *hashing) latest() *job {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.job
}

// Serve adds the routes that the leader calls. ctx bounds the hashing.
func (c *Checker) Serve(ctx context.Context, mux *serverapi.Mux) {
	hashRoute.Serve(mux, func(call context.Context, q question) (reply, error) {
		m := c.v.Cluster.Local.Get()
		if m == nil || m.ID() != q.ID {
			return reply{}, errors.New("this server does not run that member")
		}
		j := c.hashing.start(ctx, m, q)
		if watched.Pause(call, replyWait, j.done); !watched.Closed(j.done) {
			return reply{}, nil
		}
		return reply{Done: true, Hash: j.hash}, j.err
	})
	verdictRoute.Serve(mux, func(_ context.Context, v verdict) (none serverapi.None, err error) {
		j := c.hashing.latest()
		switch {
		case j == nil || j.question != question{v.ID, v.Revision} || j.member != c.v.Cluster.Local.Get():
			return none, errNotAsked
		case v.Agreed:
			return none, c.v.Folder.MarkAgreed(j.began)
		}
		// Not within the call: if this is the leader, its own call ends with its leadership.
		go c.v.GiveUp(j.member, fmt.Sprintf("its contents differ from those of a majority at revision %d", v.Revision), c.v.Folder.Agreed())
		return none, nil
	})
}

func (c *Checker) ask(ctx context.Context, m membership.Member, revision int64) (Hash, error) {
	server, ok := c.v.Cluster.Seen.Get().Server(m.Node())
	if !ok {
		return "", fmt.Errorf("member %s has no server", m)
	}
	for {
		if r, err := hashRoute.Call(ctx, c.v.Cluster.API, server.URL, question{m.ID, revision}); err != nil || r.Done {
			return r.Hash, err
		}
	}
}

// tell reports whether the member's server has taken the verdict. If not, the next comparison leads to another.
func (c *Checker) tell(ctx context.Context, m membership.Member, v verdict) bool {
	server, _ := c.v.Cluster.Seen.Get().Server(m.Node())
	_, err := verdictRoute.Call(ctx, c.v.Cluster.API, server.URL, v)
	return err == nil
}
