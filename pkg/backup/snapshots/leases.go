package snapshots

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/kube"
)

// leaseInterval is the least time between two renewals of a Lease.
const leaseInterval = time.Second

// Publish keeps the snapshot Leases whenever this server leads, until ctx ends.
// One that is deleted is published again.
func (c *Controller) Publish(ctx context.Context) { run.WhileLeading(ctx, c.Member, c.publish) }

func (c *Controller) publish(ctx context.Context, _ *etcd.Member) {
	var trouble logging.Once
	published := map[string]lease{}
	var missing atomic.Bool
	for _, name := range []string{names.LeaseFullSnapshot, names.LeaseDeltaSnapshot} {
		kube.Lease(c.Kube, kube.LeaseValues{Name: name}).OnMissing(ctx, func() { missing.Store(true) })
	}
	for watched.Pause(ctx, watched.Beat(leaseInterval), nil) {
		if missing.Swap(false) {
			clear(published)
		}
		if !c.APIReady() {
			clear(published)
			continue
		}
		for name, want := range c.leases() {
			if have, ok := published[name]; ok && have == want {
				continue
			}
			l := kube.Lease(c.Kube, kube.LeaseValues{
				Name: name, Label: names.LabelSnapshotLease, Holder: strconv.FormatInt(want.revision, 10), Duration: want.duration,
			})
			act := l.Deploy
			if want == (lease{}) {
				act = l.Destroy
			}
			if err := act(ctx); err == nil {
				published[name] = want
			} else if ctx.Err() == nil {
				trouble.Warnf("Cannot update the Lease %s: %v", name, err)
			}
		}
	}
}

// lease is what a snapshot Lease should say. The zero value is none at all.
type lease struct {
	revision, renewed int64
	duration          time.Duration
}

// leases leaves out a Lease of which nothing is known yet.
func (c *Controller) leases() map[string]lease {
	want := map[string]lease{}
	period := c.Settings.DeltaPeriod
	if c.Settings.Disabled {
		want[names.LeaseFullSnapshot] = lease{}
	}
	if c.Settings.Disabled || period == 0 {
		want[names.LeaseDeltaSnapshot] = lease{}
	}
	scheduler := c.schedulers[c.primary()].Get()
	if scheduler == nil || scheduler.Status.Get().Full.Revision == 0 {
		return want
	}
	status := scheduler.Status.Get()
	want[names.LeaseFullSnapshot] = lease{status.Full.Revision, status.Full.Time.UnixMilli(), scheduler.Interval(status.Full.Time)}
	if period > 0 {
		want[names.LeaseDeltaSnapshot] = lease{status.Saved.Revision, status.Checked.UnixMilli(), 2*period + stallSlack}
	}
	return want
}
