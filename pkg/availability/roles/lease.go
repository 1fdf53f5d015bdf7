package roles

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// A lease is a role's Lease as it was last read or written. One without a resourceVersion does not exist.
type lease coordinationv1.Lease

func (l lease) holder() identity { return identity(ptr.Deref(l.Spec.HolderIdentity, "")) }

// heldBy returns the Lease as upstream's election writes it to take or renew it, or, with "", to release it.
func (l lease) heldBy(id identity, now time.Time) *coordinationv1.Lease {
	next := (*coordinationv1.Lease)(&l).DeepCopy()
	spec, transitions, duration := &next.Spec, ptr.Deref(l.Spec.LeaseTransitions, 0), leaseDuration
	if id == "" {
		duration = time.Second
	} else if id != l.holder() && l.ResourceVersion != "" {
		transitions++
	}
	if spec.RenewTime = new(metav1.NewMicroTime(now)); id != l.holder() {
		spec.AcquireTime = spec.RenewTime
	}
	spec.HolderIdentity, spec.LeaseTransitions, spec.LeaseDurationSeconds = new(string(id)), &transitions, new(int32(duration.Seconds()))
	return next
}

func (c *candidate) readLease(ctx context.Context) error {
	now, err := c.Leases.Get(ctx, c.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		now, err = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: c.Name}}, nil
	}
	if err == nil {
		c.noteLease(now)
	}
	return err
}

// writeLease fails if the Lease has changed since it was last read or written.
func (c *candidate) writeLease(ctx context.Context, holder identity) (err error) {
	next := c.lease.heldBy(holder, time.Now())
	if next.ResourceVersion == "" {
		next, err = c.Leases.Create(ctx, next, metav1.CreateOptions{})
	} else {
		next, err = c.Leases.Update(ctx, next, metav1.UpdateOptions{})
	}
	if err == nil {
		c.noteLease(next)
	}
	return err
}

func (c *candidate) noteLease(now *coordinationv1.Lease) {
	c.lease = lease(*now)
	holder := c.lease.holder()
	c.seen = c.seen.after(seenLease{
		holder: holder, version: now.ResourceVersion, lost: holder.lostTo(c.Node, c.Verdict.Get(), c.Known()),
		duration: time.Duration(ptr.Deref(now.Spec.LeaseDurationSeconds, 0)) * time.Second,
	}, time.Now())
}

// isStale reports whether a write failed because the Lease was no longer as it had been read.
func isStale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}
