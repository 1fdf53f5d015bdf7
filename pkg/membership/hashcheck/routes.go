package hashcheck

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// replyWait is how long a call waits for a hash. One of a large database outlasts a call, so the leader asks again.
const replyWait = 10 * time.Second

type question struct {
	ID       quorum.ID `json:"id"`
	Revision int64     `json:"revision"`
}

type request struct {
	question
	// Hurry is set while a join waits.
	Hurry bool `json:"hurry,omitempty"`
}

type reply struct {
	Done   bool        `json:"done"`
	Hash   quorum.Hash `json:"hash"`
	Copied bool        `json:"copied,omitempty"`
}

type verdict struct {
	ID       quorum.ID `json:"id"`
	Revision int64     `json:"revision"`
	Agreed   bool      `json:"agreed"`
	// Independent is set if no copy was counted in order to agree. Leaders of the last release count them.
	Independent bool `json:"independent,omitempty"`
}

// A change to what is hashed takes a new path, or servers of two releases would find each other corrupt.
var (
	hashRoute    = serverapi.Route[request, reply]{Path: "/v1/member/hash", Access: model.Servers}
	verdictRoute = serverapi.Route[verdict, serverapi.None]{Path: "/v1/member/verdict", Access: model.Servers}
)

var errNotAsked = errors.New("this server has not hashed that member at that revision")

// hashing holds the latest hash that the leader has asked for.
type hashing struct {
	mu  sync.Mutex
	job *job
}

type job struct {
	question
	member   *etcd.Member
	database etcd.DatabaseID
	began    time.Time
	cancel   context.CancelFunc
	// hash and err are set once done has closed.
	done chan struct{}
	hash quorum.Hash
	err  error
}

// start returns the job for a question. One that has finished is never reused: the disk may have changed since.
func (h *hashing) start(ctx context.Context, m *etcd.Member, database etcd.DatabaseID, r request) *job {
	h.mu.Lock()
	defer h.mu.Unlock()
	if old := h.job; old != nil && old.question == r.question && !watched.Closed(old.done) {
		return old
	} else if old != nil {
		old.cancel()
	}
	ctx, cancel := context.WithTimeout(ctx, hashTimeout)
	j := &job{question: r.question, member: m, database: database, began: time.Now(), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(j.done)
		defer cancel()
		if j.err = m.CatchUp(ctx); j.err == nil {
			j.hash, j.err = hashAt(ctx, m, r.Revision, r.Hurry)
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
	hashRoute.Serve(mux, func(call context.Context, q request) (reply, error) {
		m := c.v.Local.Get()
		if m == nil || m.ID() != q.ID {
			return reply{}, errors.New("this server does not run that member")
		}
		j := c.hashing.start(ctx, m, c.v.Folder.Database(), q)
		if watched.Pause(call, replyWait, j.done); !watched.Closed(j.done) {
			return reply{}, nil
		}
		return reply{Done: true, Hash: j.hash, Copied: c.v.Folder.IsCopy()}, j.err
	})
	disputeRoute.Serve(mux, func(_ context.Context, q question) (none serverapi.None, err error) {
		j := c.hashing.latest()
		if j == nil || j.question != q {
			return none, errNotAsked
		}
		c.disputed.Set(j.member)
		return none, nil
	})
	verdictRoute.Serve(mux, func(_ context.Context, v verdict) (none serverapi.None, err error) {
		j := c.hashing.latest()
		switch {
		case j == nil || j.question != question{v.ID, v.Revision} || j.member != c.v.Local.Get():
			return none, errNotAsked
		case v.Agreed && v.Independent:
			c.disputed.Set(nil)
			return none, errors.Join(c.v.Folder.MarkAgreed(j.began), c.v.Folder.MarkOwn(j.database))
		case v.Agreed:
			return none, c.v.Folder.MarkAgreed(j.began)
		}
		// Not within the call: if this is the leader, its own call ends with its leadership.
		go c.v.GiveUp(j.member, fmt.Sprintf("its contents differ from those of a majority at revision %d", v.Revision), c.v.Folder.Agreed())
		return none, nil
	})
}

func (c *Checker) ask(ctx context.Context, m quorum.Member, revision int64, hurry bool) (witness, error) {
	server, ok := c.v.Seen.Get().Server(m.Node())
	if !ok {
		return witness{}, fmt.Errorf("member %s has no server", m)
	}
	for {
		if r, err := hashRoute.Call(ctx, c.v.API, server.URL, request{question{m.ID, revision}, hurry}); err != nil || r.Done {
			return witness{r.Hash, r.Copied}, err
		}
	}
}

// tell reports whether the member's server has taken the verdict. If not, the next comparison leads to another.
func (c *Checker) tell(ctx context.Context, m quorum.Member, v verdict) bool {
	server, _ := c.v.Seen.Get().Server(m.Node())
	_, err := verdictRoute.Call(ctx, c.v.API, server.URL, v)
	return err == nil
}
