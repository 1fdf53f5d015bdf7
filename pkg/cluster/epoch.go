package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// epochTimeout is the longest that a start waits for peers before it serves clients.
	epochTimeout = 2 * time.Second
	// For announceTime after a reset, the former servers are called often enough to hear of it before they elect a leader.
	announceTime     = 24 * time.Hour
	announceInterval = 250 * time.Millisecond
)

// Current reports whether the data of a cluster may be served: the peers have
// been asked, and none knows of a later reset.
func (c *Cluster) Current(id quorum.ID) bool {
	known := c.Known().ClusterID
	return c.Checked.Get() && (known == 0 || known == id)
}

// WasResetBefore reports whether a reset is known to have made the cluster before a time.
func (c *Cluster) WasResetBefore(t time.Time) bool {
	reset := c.claim().Record.Reset
	return reset.Cluster != 0 && reset.At.Before(t)
}

func (c *Cluster) claim() epoch.Claim {
	c.remembering.Lock()
	defer c.remembering.Unlock()
	return c.memory.Claim(c.Seen.Get().Serving, time.Now())
}

// ServeEpoch adds the route on which servers compare their epochs.
func (c *Cluster) ServeEpoch(mux *serverapi.Mux) {
	epoch.Compare.Serve(mux, func(_ context.Context, theirs epoch.Claim) (epoch.Claim, error) {
		c.remembering.Lock()
		defer c.remembering.Unlock()
		now := time.Now()
		if urgent := c.memory.Hear(theirs, now); urgent {
			c.epochNews.Fire()
		}
		return c.memory.Claim(c.Seen.Get().Serving, now), nil
	})
}

// FollowEpoch compares epochs with the other servers, at once and then every few seconds, until ctx ends.
func (c *Cluster) FollowEpoch(ctx context.Context) {
	var announcing sync.WaitGroup
	defer announcing.Wait()
	announcing.Go(func() { c.announceReset(ctx) })
	var rivalry logging.Once
	run.Loop{Every: epoch.Interval, Wake: c.epochNews.Fired}.Run(ctx, func(ctx context.Context) error {
		claims := c.askEpochs(ctx)
		if err := ctx.Err(); err != nil {
			return err
		}
		rivals := c.weigh(claims)
		c.Rivals.Set(rivals)
		c.Checked.Set(true)
		if len(rivals) > 0 {
			rivalry.Warnf("%v run another cluster with the same keys; run `quorate status`", rivals)
		}
		return nil
	})
}

// announceReset calls the servers from before a reset, which may not know this server's address.
func (c *Cluster) announceReset(ctx context.Context) {
	own := c.claim()
	var calling sync.WaitGroup
	defer calling.Wait()
	for _, url := range own.Record.Reset.Former {
		// Each has its own loop, so that a host that is gone delays no other.
		calling.Go(func() {
			for watched.Pause(ctx, announceInterval, nil) {
				own := c.claim()
				if reset := own.Record.Reset; time.Since(reset.At) > announceTime || !slices.Contains(reset.Missing(own.Peers), url) {
					return
				}
				quick, cancel := context.WithTimeout(ctx, epochTimeout)
				_, err := epoch.Compare.Call(quick, c.anyCluster, url, own)
				if cancel(); err == nil || serverapi.Final(err) {
					watched.Pause(ctx, epoch.Interval, nil)
				}
			}
		})
	}
}

func (c *Cluster) askEpochs(ctx context.Context) (claims []epoch.Claim) {
	ctx, cancel := context.WithTimeout(ctx, epochTimeout)
	defer cancel()
	own := c.claim()
	urls := slices.Compact(slices.Sorted(slices.Values(append(c.ServerURLs(), own.Record.Reset.Former...))))
	for url, theirs := range epoch.Compare.CallAll(ctx, c.anyCluster, urls, own) {
		theirs.URL = url
		claims = append(claims, theirs.Received(time.Now()))
	}
	return claims
}

// weigh acts on the claims of the servers that were asked and of those that have called. It returns the rivals.
func (c *Cluster) weigh(claims []epoch.Claim) []string {
	c.remembering.Lock()
	defer c.remembering.Unlock()
	rivals, left := c.memory.Weigh(claims, time.Now())
	if left != 0 {
		logrus.Warnf("The cluster has been reset (epoch %d); this server drops its part in the old one", c.memory.Peers.Epoch)
	}
	c.publish()
	return rivals
}

// RecordEpoch puts the epoch into etcd, so that a restore from a lone snapshot can go beyond it.
func (c *Cluster) RecordEpoch(ctx context.Context) error {
	return EpochRecord.Update(ctx, c.Etcd, func(stored *uint64) error {
		*stored = max(*stored, c.Known().Epoch)
		return nil
	})
}
