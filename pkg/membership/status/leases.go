package status

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
)

// Heartbeat renews this server's member Lease at each interval, and at once
// when its role changes or the Lease is deleted, for as long as its own etcd answers.
func (c *Controller) Heartbeat(ctx context.Context) {
	var trouble logging.Once
	var last kube.LeaseValues
	var due, tried time.Time
	for {
		_, changed := c.Cluster.Seen.Watch()
		pause := time.Second
		if lease, ok := c.ownLease(); ok && c.APIReady() {
			// The cache needs a moment to show a Lease that was just created.
			deleted := time.Since(tried) >= time.Second && c.lacksLease(lease.Name)
			if lease != last || deleted || !time.Now().Before(due) {
				last, tried, due = lease, time.Now(), time.Now().Add(c.Thresholds.Interval)
				if err := kube.Lease(c.Kube, lease).Deploy(ctx); err != nil && ctx.Err() == nil {
					trouble.Warnf("Cannot renew the Lease of member %s: %v", lease.Name, err)
					due = time.Now().Add(min(time.Second, c.Thresholds.Interval))
				}
			}
			pause = min(pause, time.Until(due))
		}
		if !watched.Pause(ctx, pause, changed) {
			return
		}
	}
}

// lacksLease asks the watch's cache, not the API.
func (c *Controller) lacksLease(name string) bool {
	_, err := c.Kube.MemberLeases.Cache().Get(metav1.NamespaceSystem, name)
	return err != nil && c.Kube.MemberLeases.Informer().HasSynced()
}

func (c *Controller) ownLease() (kube.LeaseValues, bool) {
	local, seen := c.Cluster.Local.Get(), c.Cluster.Seen.Get()
	if local == nil {
		return kube.LeaseValues{}, false
	}
	self, _ := seen.Members.ByID(local.ID())
	return kube.LeaseValues{
		Name: local.Name, Label: names.LabelMemberLease, Duration: c.Thresholds.Unknown,
		Holder: fmt.Sprintf("%s:%s:%s", local.ID(), local.ClusterID(), health.RoleOf(self, local.Leader())),
	}, self.Health != quorum.Silent
}

// dropLeases deletes the Leases of members that are gone.
func (c *Controller) dropLeases(ctx context.Context, members quorum.Members) error {
	leases, err := c.Kube.MemberLeases.Cache().List(metav1.NamespaceSystem, labels.Everything())
	for _, lease := range leases {
		if _, listed := members.ByName(lease.Name); listed {
			continue
		}
		// The list may be older than the Lease.
		fresh, listErr := c.Cluster.Roster(ctx)
		if _, listed := fresh.Members.ByName(lease.Name); listErr == nil && !listed {
			err = errors.Join(err, kube.Lease(c.Kube, kube.LeaseValues{Name: lease.Name}).Destroy(ctx))
		}
	}
	return err
}
