package failover

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// An answer is the result of a beat that says something: the other server is well, or it has gone.
type answer struct {
	refused bool
	took    time.Duration
}

// A target is another member's server, and what counts as a sign that it is well.
type target struct {
	member quorum.ID
	well   func(pulse) bool
}

func (w *Watcher) beat(ctx context.Context, t target, answers chan<- answer) {
	for failures := 0; ctx.Err() == nil; {
		began := time.Now()
		got, err := w.beatOnce(ctx, t.member)
		well, refused := err == nil && t.well(got), got.Stopped || errors.Is(err, syscall.ECONNREFUSED)
		if well || refused {
			select {
			case answers <- answer{refused: refused, took: time.Since(began)}:
			case <-ctx.Done():
			}
		}
		// A broken connection is tried again at once, to learn whether the port has closed.
		if failures++; well {
			failures = 0
		} else if failures > 3 {
			watched.Pause(ctx, min(time.Duration(failures)*10*time.Millisecond, time.Second), nil)
		}
	}
}

func (w *Watcher) beatOnce(ctx context.Context, member quorum.ID) (pulse, error) {
	server, ok := w.seen.Get().ServerOf(member)
	if !ok {
		return pulse{}, errors.New("that member's server has not registered")
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return beat.Call(ctx, w.api, server.URL, serverapi.None{})
}

// detect feeds a detector until ctx ends, and passes it to tell after each change.
func (w *Watcher) detect(ctx context.Context, local *etcd.Member, t target, d detector, tell func(detector)) {
	var beating sync.WaitGroup
	defer beating.Wait()
	answers, step := make(chan answer), firstTick
	beating.Go(func() { w.beat(ctx, t, answers) })
	for timer := time.NewTimer(step); ; tell(d) {
		select {
		case <-ctx.Done():
			return
		case a := <-answers:
			if a.refused {
				d = d.afterRefusal()
				break
			}
			d, step = d.afterAnswer(a.took), firstTick
			timer.Reset(step)
		case <-timer.C:
			d, step = d.afterTick(step, local.Committed()), tick
			timer.Reset(step)
		}
	}
}

// WatchOther keeps lost true to the other of two voters, until ctx ends. That one is well while it answers, knows a leader and can write.
// A false alarm costs it its member, so it gets twice the time that a leader does.
func (w *Watcher) WatchOther(ctx context.Context, local *etcd.Member, other quorum.ID, lost *watched.Value[bool]) {
	defer lost.Set(false)
	t := target{other, func(p pulse) bool { return p.Leader != 0 && !p.Stalled }}
	w.detect(ctx, local, t, detector{electionTimeout: 2 * local.ElectionTimeout(), heard: true}, func(d detector) {
		if d.lost() != lost.Get() {
			lost.Set(d.lost())
		}
	})
}
