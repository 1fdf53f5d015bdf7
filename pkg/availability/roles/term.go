package roles

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/run"
)

const (
	// lookInterval is how often a standby reads the Lease for want of other news: an expiry or an unfenced holder makes none.
	lookInterval = 3 * time.Second
	retryPause   = 200 * time.Millisecond
	// releaseTimeout bounds what a release adds to a server's stop.
	releaseTimeout = 2 * time.Second
	// reasonTookOver is that of the Event about a Lease that was taken from a server that does not answer.
	reasonTookOver = "TookOver"
)

// await takes the role once it may and the child is ready. began is when it set out to write the Lease.
func (c *candidate) await(ctx context.Context) (began time.Time, ok bool) {
	expiry := time.AfterFunc(leaseDuration, c.wake.Fire)
	defer expiry.Stop()
	var why cause
	var from identity
	loop := run.Loop{Name: "take part in the election of " + c.Name, Every: lookInterval, Retry: retryPause, Wake: c.wake.Fired}
	ok = loop.Run(ctx, func(ctx context.Context) error {
		if !c.IsOwnAPI(c.API.Get()) {
			return nil
		}
		if err := c.readLease(ctx); err != nil {
			return err
		}
		may := mayTake(c.id, c.seen, c.cached(), time.Now())
		if may == none {
			expiry.Reset(time.Until(c.seen.expiry()))
		}
		if may == none || c.heard.Get().IsZero() {
			return nil
		}
		if c.seen.holder != c.id { // or this goes on from a try that failed halfway
			why, from = may, c.seen.holder
		}
		began = time.Now()
		return c.take(ctx)
	})
	if ok {
		logrus.Infof("%s becomes active on this server, because %s", c.Name, why)
		if why == serverLost {
			c.Events.Eventf((*coordinationv1.Lease)(&c.lease).DeepCopy(), corev1.EventTypeWarning, reasonTookOver,
				"%s moved from %s to %s, because the server on %[2]s does not answer", c.Name, from.node(), c.Node)
		}
	}
	return began, ok
}

// take returns run.ErrDone if the Lease and the record name the child. The Lease decides between candidates.
// The record is read before it, so that a server which froze after its win cannot undo a later one.
func (c *candidate) take(ctx context.Context) error {
	stored, err := c.record.Get(ctx, c.Etcd)
	if err != nil {
		return err
	}
	c.tried = true
	if err := c.writeLease(ctx, c.id); isStale(err) {
		c.wake.Fire() // the last holder may only have cleared it
		return nil
	} else if err != nil {
		return err
	}
	if err := c.record.Swap(ctx, c.Etcd, stored.Revision, claim{Holder: c.id}); errors.Is(err, run.ErrConflict) {
		c.wake.Fire() // or marked the record as released
		return nil
	} else if err != nil {
		return err
	}
	return run.ErrDone
}

// hold tells the child to begin, and renews the Lease. It says why the term must end, unless ctx has ended.
func (c *candidate) hold(ctx context.Context, began time.Time) (why cause) {
	t, clusterID := term{renewed: began}, c.Known().ClusterID
	if time.Since(began) >= renewDeadline { // this server was frozen
		return unrenewed
	}
	c.heard.Set(time.Now())
	_, _ = c.conn.Write([]byte{0}) // a child that has not got it stays silent

	loop := run.Loop{Name: "renew the Lease of " + c.Name, Every: retryPeriod / 2, Retry: retryPause, Wake: c.wake.Fired}
	loop.Run(ctx, func(ctx context.Context) error {
		now, known, api := time.Now(), c.Known(), c.API.Get()
		t.heard, t.allFence, t.reset = c.heard.Get(), known.AllFailOver(), clusterID != 0 && known.ClusterID != clusterID
		if api == "" || c.IsOwnAPI(api) {
			t.apiDown = time.Time{}
		} else if t.apiDown.IsZero() {
			t.apiDown = now
		}
		if why = t.mustEnd(now); why != none {
			return run.ErrDone
		}
		ctx, cancel := context.WithDeadline(ctx, t.deadline())
		defer cancel()
		held, err := c.isOnRecord(ctx)
		if held && t.renewalIsDue(now) {
			if held, err = c.renew(ctx); held {
				t.renewed = now
			}
		}
		if err == nil && !held {
			why = deposed
			return run.ErrDone
		}
		return err
	})
	return why
}

// isOnRecord asks a quorum before it says no, as the watched copy may be behind.
func (c *candidate) isOnRecord(ctx context.Context) (bool, error) {
	own := claim{Holder: c.id}
	if c.cached() == own {
		return true, nil
	}
	stored, err := c.record.Get(ctx, c.Etcd)
	return err == nil && stored.Value == own, err
}

// renew reports false, and no error, if the Lease has another holder.
func (c *candidate) renew(ctx context.Context) (bool, error) {
	err := c.writeLease(ctx, c.id)
	if !isStale(err) {
		return err == nil, err
	}
	if err := c.readLease(ctx); err != nil || (c.seen.holder != c.id && c.seen.holder != "") {
		return false, err
	}
	err = c.writeLease(ctx, c.id)
	return err == nil, err
}

// release fences the child, which tells the other servers to take over. Then it clears the Lease, for monitors
// and for candidates that read nothing else. It reports whether the child is surely fenced.
func (c *candidate) release() bool {
	if !c.tried || !c.HasQuorum() {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	err := c.record.Update(ctx, c.Etcd, func(record *claim) error {
		record.Released = record.Released || record.Holder == c.id
		return nil
	})
	if err != nil {
		logrus.Warnf("Could not hand %s over; another takes its Lease when that expires: %v", c.Name, err)
		return false
	}
	if c.API.Get() != "" && c.readLease(ctx) == nil && c.seen.holder == c.id {
		_ = c.writeLease(ctx, "") // a successor may have been quicker, and otherwise it expires
	}
	return true
}

// awaitWakingOrSuccessor returns when the child speaks, the record names another, or ctx ends.
func (c *candidate) awaitWakingOrSuccessor(ctx context.Context) {
	for ctx.Err() == nil {
		heard, speaks := c.heard.Watch()
		if holder := c.cached().Holder; time.Since(heard) < silenceLimit || (holder != c.id && holder != "") {
			return
		}
		select {
		case <-speaks:
		case <-c.wake:
		case <-ctx.Done():
		}
	}
}
