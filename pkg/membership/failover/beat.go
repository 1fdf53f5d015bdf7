package failover

import (
	"context"
	"errors"
	"syscall"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// An answer is the result of a beat that says something: the leader still leads, or its port is closed.
type answer struct {
	refused bool
	took    time.Duration
}

func (w *Watcher) beat(ctx context.Context, f following, answers chan<- answer) {
	for failures := 0; ctx.Err() == nil; {
		began := time.Now()
		got, err := w.beatOnce(ctx, f.Leader)
		leads, refused := err == nil && got == f.leadership, errors.Is(err, syscall.ECONNREFUSED)
		if leads || refused {
			select {
			case answers <- answer{refused: refused, took: time.Since(began)}:
			case <-ctx.Done():
			}
		}
		// A broken connection is tried again at once, to learn whether the port has closed.
		if failures++; leads {
			failures = 0
		} else if failures > 3 {
			watched.Pause(ctx, min(time.Duration(failures)*10*time.Millisecond, time.Second), nil)
		}
	}
}

func (w *Watcher) beatOnce(ctx context.Context, leader quorum.ID) (leadership, error) {
	server, ok := w.seen.Get().ServerOf(leader)
	if !ok {
		return leadership{}, errors.New("the leader's server has not registered")
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return beat.Call(ctx, w.api, server.URL, serverapi.None{})
}
