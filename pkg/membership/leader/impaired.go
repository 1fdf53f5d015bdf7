package leader

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd"
)

// leaveTimeout allows for a hand-over in which every flush takes a second.
const leaveTimeout = 15 * time.Second

// StepDownWhenImpaired passes leadership on whenever this server leads with a slow disk or a lossy
// link, and another voter has neither. Leadership never comes back by itself. It runs until ctx ends.
func (c *Controller) StepDownWhenImpaired(ctx context.Context) {
	run.WhileLeading(ctx, &c.cluster.Local, func(leading context.Context, local *etcd.Member) {
		for pause := retryInterval; watched.Pause(leading, pause, nil); {
			pause = retryInterval
			if !local.Impaired() || !hasSoundSuccessor(c.cluster.Seen.Get().Members, local.ID()) {
				continue
			}
			logrus.Warnf("Member %s has a slow disk or a lossy link, so it hands etcd's leadership over; `quorate status` says more", local.Name)
			// Not leading, which ends before the hand-over is announced.
			ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
			if err := c.StepDown(ctx); err != nil {
				logrus.Warnf("Could not hand etcd's leadership over: %v", err)
			}
			cancel()
			pause = leaveTimeout // each try holds all writes
		}
	})
}
