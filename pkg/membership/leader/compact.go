package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/sirupsen/logrus"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/membership/compaction"
)

const (
	growthInterval = 200 * time.Millisecond
	// compactedKey is where API servers tell each other of a compaction, so that their caches serve no older revision.
	compactedKey = "compact_rev_key"
)

// followGrowth compacts the history as it grows, until ctx ends.
func (c *Controller) followGrowth(ctx context.Context, local *etcd.Member) {
	mark := func() compaction.Mark {
		return compaction.Mark{Revision: local.Revision(), Logged: etcd.Logged(), At: time.Now()}
	}
	var trouble logging.Once
	growth := compaction.Begin(mark())
	for pause := growthInterval; watched.Pause(ctx, pause, nil); {
		storage := local.Storage()
		growth, pause = growth.After(mark(), storage), growthInterval
		c.churning.Store(growth.Churning(time.Now()))
		if growth.Due <= max(0, local.Compacted()) {
			continue
		}
		if target := compaction.Target(growth.Due, c.needed(ctx, local), storage); target > max(0, local.Compacted()) {
			if err := c.compactTo(ctx, target); err != nil && ctx.Err() == nil {
				trouble.Warnf("Cannot compact etcd's history: %v", err)
			}
		} else if !growth.Churning(time.Now()) {
			pause = upkeepInterval // a store may be down for minutes
		}
	}
}

// needed returns the revision from which on the backups or a comparison still need the history.
func (c *Controller) needed(ctx context.Context, local *etcd.Member) int64 {
	needed := cmp.Or(c.Contents.Reading(), math.MaxInt64)
	if !c.Deltas {
		return needed
	}
	ctx, cancel := context.WithTimeout(ctx, idleInterval)
	defer cancel()
	urls := c.answeringURLs(c.cluster.Seen.Get().Members.Voters())
	var stores []health.Store
	answers := 0
	for _, d := range serverapi.Describe.CallAll(ctx, c.cluster.API, urls, serverapi.None{}) {
		stores, answers = append(stores, d.Backups.Stores...), answers+1
	}
	if answers < len(urls) { // its member answers, so its backups go on
		return 0
	}
	return min(needed, compaction.Saved(stores, local.Compacted()))
}

// compactTo drops the history before a revision.
func (c *Controller) compactTo(ctx context.Context, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := c.cluster.Etcd.Put(ctx, compactedKey, strconv.FormatInt(revision, 10)); err != nil && !errors.Is(err, rpctypes.ErrNoSpace) {
		return err
	}
	if _, err := c.cluster.Etcd.Compact(ctx, revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return err
	}
	logrus.Debugf("Compacted etcd's history up to revision %d", revision)
	return nil
}

// compactAll drops all history. The API server's own compaction needs a write first, which a NOSPACE alarm forbids.
// It reports whether there was any.
func (c *Controller) compactAll(ctx context.Context) (bool, error) {
	head, err := c.cluster.Etcd.Get(ctx, cluster.Prefix, clientv3.WithCountOnly())
	if err == nil {
		_, err = c.cluster.Etcd.Compact(ctx, head.Header.Revision, clientv3.WithCompactPhysical())
	}
	if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return false, fmt.Errorf("compact: %w", err)
	}
	return err == nil, nil
}
