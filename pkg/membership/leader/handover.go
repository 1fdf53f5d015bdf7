package leader

import (
	"context"
	"errors"
	"maps"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// holdAttempts is how often a hand-over waits for a better moment before it goes ahead anyway.
const holdAttempts = 4

// StepDown passes leadership on, if this server leads and another voter can.
func (c *Controller) StepDown(ctx context.Context) error {
	local := c.cluster.Local.Get()
	if !local.Leads() {
		return nil
	}
	release, err := c.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	return c.stepDown(ctx, local)
}

func (c *Controller) stepDown(ctx context.Context, local *etcd.Member) error {
	members, _ := c.cluster.Pool.Probe(ctx, local.Listed(), local.Settled())
	to, ok := quorum.Successor(members, local.ID())
	if !ok || !local.Leads() {
		return nil
	}
	step := quorum.Step{Action: quorum.HandOver, ID: to.ID, Name: to.Name}
	if err := c.handOver(ctx, local, members, step); err != nil {
		return err
	}
	c.announce(step)
	return nil
}

// handOver moves leadership while every member that answered holds its writes.
func (c *Controller) handOver(ctx context.Context, local *etcd.Member, members quorum.Members, step quorum.Step) error {
	others := members.Voters().Without(local.ID())
	// An open connection to each server keeps TLS handshakes out of the hold.
	warming, cancel := context.WithTimeout(ctx, idleInterval)
	defer cancel()
	_ = maps.Collect(serverapi.Identify.CallAll(warming, c.cluster.API, c.answeringURLs(others), serverapi.None{}))
	// For an impaired leader no better moment is coming.
	limit := local.HoldTime()
	for attempt := 1; c.hold(ctx, local, others, limit) != nil && attempt < holdAttempts && !local.Impaired(); attempt++ {
		if !watched.Pause(ctx, limit+etcd.HoldLimit, nil) {
			return ctx.Err()
		}
	}
	return local.MoveLeader(ctx, step.ID)
}

// hold fails unless all members are quiet with more than half of the hold left for the hand-over.
func (c *Controller) hold(ctx context.Context, local *etcd.Member, others quorum.Members, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit*2/5)
	defer cancel()
	own := make(chan error, 1)
	go func() { own <- local.HoldFor(ctx, limit) }()
	var err error
	for _, answer := range serverapi.Hold.CallEach(ctx, c.cluster.API, c.answeringURLs(others), serverapi.HoldRequest{Limit: limit}) {
		err = errors.Join(err, answer.Err)
	}
	return errors.Join(err, <-own)
}

// answeringURLs returns the URLs of the servers of those members that answered their probe.
func (c *Controller) answeringURLs(members quorum.Members) (urls []string) {
	seen := c.cluster.Seen.Get()
	for _, m := range members {
		if server, ok := seen.Server(m.Node()); ok && m.Health != quorum.Silent {
			urls = append(urls, server.URL)
		}
	}
	return urls
}
