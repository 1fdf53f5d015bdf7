package hashcheck

import (
	"context"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
)

// disputeRoute tells a member that it differs from others, and that no majority can say who is right.
// It is no verdict, because the last release would take that as one to give up its data.
var disputeRoute = serverapi.Route[question, serverapi.None]{Path: "/v1/member/dispute", Access: model.Servers}

// Disputed reports whether the server's member differs from others, and may be the corrupt one.
func (c *Checker) Disputed(m *etcd.Member) bool { return c.disputed.Get() == m }

// watchDisputed takes the removal of a disputed member as the operator's word that it was the corrupt one.
func (c *Checker) watchDisputed(ctx context.Context) {
	for {
		seen, changed := c.v.Seen.Watch()
		if m := c.disputed.Get(); m != nil && seen.Serving {
			if _, listed := seen.Members.ByID(m.ID()); !listed {
				c.v.Suspect(m, c.v.Folder.Agreed())
				c.disputed.Set(nil)
			}
		}
		if !watched.Pause(ctx, time.Minute, changed) {
			return
		}
	}
}

// dispute tells the members of a round without a majority. The next round tells those that it has missed.
func (c *Checker) dispute(ctx context.Context, r round) {
	if len(r.agreed) > 0 {
		return
	}
	for _, m := range r.odd {
		server, _ := c.v.Seen.Get().Server(m.Node())
		_, _ = disputeRoute.Call(ctx, c.v.API, server.URL, question{m.ID, r.revision})
	}
}
