package leader

import (
	"context"
	"errors"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/hold"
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
	// An open connection to each server keeps TLS handshakes out of the hold.
	warming, cancel := context.WithTimeout(ctx, idleInterval)
	defer cancel()
	_ = c.onOtherVoters(warming, local, members, func(ctx context.Context, url string) error {
		_, err := serverapi.Identify.Call(ctx, c.cluster.API, url, serverapi.None{})
		return err
	})
	// For an impaired leader no better moment is coming.
	limit := local.HoldTime()
	for attempt := 1; c.hold(ctx, local, members, limit) != nil && attempt < holdAttempts && !local.Impaired(); attempt++ {
		if !watched.Pause(ctx, limit+etcd.HoldLimit, nil) {
			return ctx.Err()
		}
	}
	return local.MoveLeader(ctx, step.ID)
}

// hold fails unless all members are quiet with more than half of the hold left for the hand-over.
func (c *Controller) hold(ctx context.Context, local *etcd.Member, members quorum.Members, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit*2/5)
	defer cancel()
	own := make(chan error, 1)
	go func() { own <- local.HoldFor(ctx, limit) }()
	others := c.onOtherVoters(ctx, local, members, func(ctx context.Context, url string) error {
		_, err := hold.Route.Call(ctx, c.cluster.API, url, hold.Request{Limit: limit})
		return err
	})
	return errors.Join(others, <-own)
}

// onOtherVoters calls, all at once, the servers of the other voters that answered.
func (c *Controller) onOtherVoters(ctx context.Context, local *etcd.Member, members quorum.Members, call func(context.Context, string) error) error {
	seen, others := c.cluster.Seen.Get(), members.Voters().Without(local.ID())
	errs := make([]error, len(others))
	var wg sync.WaitGroup
	for i, m := range others {
		if server, ok := seen.Server(m.Node()); ok && m.Health != quorum.Silent {
			wg.Go(func() { errs[i] = call(ctx, server.URL) })
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}
