package leader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/compaction"
)

// One call of Scrub logs padEntries of padSize. A file of the log holds 64 MB.
const (
	padSize    = 256 << 10
	padEntries = 96
	// padKey never exists.
	padKey = cluster.Prefix + "padding"
)

type scrubRequest struct {
	ID       quorum.ID `json:"id"`
	Revision int64     `json:"revision"`
}

var scrubRoute = serverapi.Route[scrubRequest, etcd.Residue]{Path: "/v1/member/scrub", Access: model.Servers}

// Serve adds the route that Scrub calls.
func (c *Controller) Serve(mux *serverapi.Mux) {
	scrubRoute.Serve(mux, func(ctx context.Context, r scrubRequest) (etcd.Residue, error) {
		if m := c.cluster.Local.Get(); m != nil && m.ID() == r.ID {
			return m.Scrub(ctx, r.Revision)
		}
		return "", errors.New("this server does not run that member")
	})
}

// Scrub takes one step towards a cluster in which no member's database or log holds a value that had been replaced
// by a revision. Call it on the leader until it is done. It hands leadership over on the way, and the next leader
// must go on. The error says what it is waiting for, if that may need an operator. Data that was moved aside stays.
func (c *Controller) Scrub(ctx context.Context, revision int64) (done bool, err error) {
	local := c.cluster.Local.Get()
	if !local.Leads() {
		return false, errNotLeader
	}
	if local.Compacted() < revision {
		if c.scrubbing.Get().Revision != revision {
			c.scrubbing.Set(compaction.Mark{Revision: revision, At: time.Now()})
		}
		// At the latest, the API server's own compaction ends this wait.
		if time.Since(c.scrubbing.Get().At) < compaction.WatchLag || c.needed(ctx, local) < revision {
			return false, nil
		}
		if err := c.compactTo(ctx, revision); err != nil {
			return false, fmt.Errorf("compact: %w", err)
		}
	}
	residues, err := c.residues(ctx, local, revision)
	if err != nil {
		return false, err
	}
	switch places := slices.Collect(maps.Values(residues)); {
	case slices.Contains(places, etcd.InHistory):
		return false, nil
	case slices.Contains(places, etcd.InFreePages):
		return false, c.tidy(ctx, local, false, func(id quorum.ID) bool { return residues[id] == etcd.InFreePages })
	case slices.Contains(places, etcd.InLog):
		return false, c.padLog(ctx)
	}
	return true, nil
}

func (c *Controller) residues(ctx context.Context, local *etcd.Member, revision int64) (map[quorum.ID]etcd.Residue, error) {
	members, err := local.Members(ctx)
	if err != nil {
		return nil, err
	}
	residues := map[quorum.ID]etcd.Residue{}
	for _, m := range members {
		server, ok := c.cluster.Seen.Get().Server(m.Node())
		if !ok {
			return nil, fmt.Errorf("member %s has no server; start it, or run `quorate member remove %s`", m, m)
		}
		if residues[m.ID], err = scrubRoute.Call(ctx, c.cluster.API, server.URL, scrubRequest{m.ID, revision}); err != nil {
			return nil, fmt.Errorf("member %s cannot be asked: %w", m, err)
		}
	}
	return residues, nil
}

// padLog logs entries that change nothing. etcd begins a new file of its log only when the last is full.
func (c *Controller) padLog(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	never := clientv3.Compare(clientv3.Value(padKey), "=", strings.Repeat(".", padSize))
	for range padEntries {
		if _, err := c.cluster.Etcd.Txn(ctx).If(never).Then(clientv3.OpDelete(padKey)).Commit(); err != nil {
			return fmt.Errorf("fill the log's file: %w", err)
		}
	}
	return nil
}
