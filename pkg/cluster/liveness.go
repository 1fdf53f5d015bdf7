package cluster

import (
	"context"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// confirmTime is how long a member must go on failing probes, after the first, before the calls to it are ended.
const confirmTime = time.Second

// liveness ends the calls to members that have stopped answering. A frozen member keeps its
// connections open, so they would otherwise wait 15 s for gRPC's keepalive.
type liveness map[quorum.ID]*calls

type calls struct {
	ctx         context.Context
	end         context.CancelFunc
	silentSince time.Time
}

// of returns the context for calls to a member, or nil for one that is not watched.
func (l liveness) of(id quorum.ID) context.Context {
	if c := l[id]; c != nil {
		return c.ctx
	}
	return nil
}

// update takes the results of a probe, and reports whether a member has just fallen silent.
func (l liveness) update(probed quorum.Members, now time.Time) (news bool) {
	for id, c := range l {
		switch m, listed := probed.ByID(id); {
		case !listed:
			delete(l, id) // its calls end with its connection
		case m.Health != quorum.Silent:
			c.silentSince = time.Time{}
		case c.silentSince.IsZero():
			c.silentSince, news = now, true
		case now.Sub(c.silentSince) >= confirmTime:
			c.end()
			delete(l, id)
		}
	}
	for _, m := range probed {
		if l[m.ID] == nil && m.Health != quorum.Silent {
			c := &calls{}
			c.ctx, c.end = context.WithCancel(context.Background())
			l[m.ID] = c
		}
	}
	return news
}
