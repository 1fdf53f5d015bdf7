package backup

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

var errGap = errors.New("etcd no longer has the next revision")

// keepDeltas carries the chain on from where the store has it.
func (k *Scheduler) keepDeltas(ctx context.Context) error {
	for gapAfter := int64(0); ctx.Err() == nil; {
		chain, err := k.survey(ctx, gapAfter)
		if err != nil {
			return err
		}
		if saved, err := k.record(ctx, chain.resume(gapAfter)); errors.Is(err, errGap) {
			gapAfter = saved
		} else if err != nil {
			return err
		}
	}
	return nil
}

// record saves the changes after a revision, and returns the last that it saved.
// It takes none while it writes, so a slow store costs no memory.
func (k *Scheduler) record(ctx context.Context, saved int64) (int64, error) {
	changes, stop := k.Source.Watch(saved + 1)
	defer stop()
	var pending batch
	// urgent is set while pending holds more than heartbeats, and waited counts the periods for which those have been put off.
	urgent, waited := false, 0
	var flush func() error
	taken := saved
	take := func(events []*mvccpb.Event) error {
		for now := time.Now(); len(events) > 0; {
			c, n := Change{Point: Point{Revision: events[0].Kv.ModRevision}}, 1
			for ; n < len(events) && events[n].Kv.ModRevision == c.Revision; n++ {
			}
			if c.Revision != taken+1 {
				return errGap
			}
			c.Time, c.Late = k.Clock.stamp(c.Revision, now)
			c.Events, events, taken = events[:n], events[n:], c.Revision
			urgent = urgent || !isHeartbeat(c)
			err := pending.add(c)
			if err == nil && len(pending.records) >= segmentLimit {
				err = flush()
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	// A write that has begun is finished, even if the server is stopping.
	saving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastSave, cancel) })()
	var dropped atomic.Bool
	flush = func() error {
		// etcd queues for a watcher, so one that has to wait for the store is given up.
		defer time.AfterFunc(slowSave, func() { dropped.Store(true); stop() }).Stop()
		if len(pending.records) > 0 {
			s, err := pending.seal(k.Timeline.Cluster, k.recipients)
			if err == nil {
				err = k.roomForDelta(saving, s.Length+segmentOverhead)
			}
			if err == nil {
				err = k.create(saving, deltaName(k.Timeline, pending.first, pending.last), s.appendTo(nil))
			}
			if err != nil {
				return err
			}
			saved = taken
		} else if taken < k.Source.Revision() { // catching up, so nothing is known yet
			return nil
		}
		k.update(func(s *Status) { s.Saved, s.Checked, s.DeltaError = later(s.Saved, pending.last), time.Now(), "" })
		pending, urgent, waited = batch{}, false, 0
		return nil
	}

	ticker := time.NewTicker(k.settings.DeltaPeriod)
	defer ticker.Stop()
	// until is the revision at which to return, once there is a reason to.
	until, ending, reread := int64(-1), ctx.Done(), k.reread
	var err error
	for err == nil && (until < 0 || taken < until) {
		select {
		case events, open := <-changes:
			if open {
				err = take(events)
			} else if err = errGap; dropped.Load() {
				err = flush()
				return saved, err
			}
		case <-ticker.C:
			if waited++; urgent || waited >= heartbeatPeriods(k.settings.DeltaPeriod) || taken < k.Source.Revision() || len(pending.records) == 0 {
				err = flush()
			} else {
				k.update(func(s *Status) { s.Checked = time.Now() })
			}
		case <-ending:
			until, ending = k.Source.Revision(), nil
		case <-reread:
			until, reread = k.Source.Revision(), nil
		case <-saving.Done():
			err = saving.Err()
		}
	}
	if err == nil || errors.Is(err, errGap) {
		if err := flush(); err != nil {
			return saved, err
		}
	}
	return saved, err
}
