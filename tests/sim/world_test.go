package sim

import (
	"fmt"
	"math/rand/v2"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A world is some hosts, and the clusters that have been made on them.
type world struct {
	now    time.Time
	random *rand.Rand
	hosts  []*host
	// clusters lists every one that has existed, and backups what has been saved of them.
	clusters []*etcd
	backups  []backup
	move     move
	// lastRestart is when an upgrade or a rotation last began to restart a server.
	lastRestart time.Time
	// serial makes IDs, names and keys unique.
	serial uint64
	steps  int
	// trace, if set, takes a line for all that happens.
	trace func(string)
}

// A broken promise ends a schedule.
type broken struct{ error }

func newWorld(servers int) *world {
	w := &world{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), random: rand.New(rand.NewPCG(0, 0))}
	for range servers {
		w.hosts = append(w.hosts, w.newHost())
	}
	for _, h := range w.hosts[1:] {
		h.joinURL = w.hosts[0].url
	}
	for _, h := range w.hosts {
		h.start()
	}
	return w
}

func (w *world) next() uint64 {
	w.serial++
	return w.serial
}

func (w *world) newID() quorum.ID { return quorum.ID(w.next()) }

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		w.trace(w.now.Format("15:04:05.000 ") + fmt.Sprintf(format, args...))
	}
}

// require ends the schedule unless a promise holds.
func (w *world) require(holds bool, format string, args ...any) {
	if !holds {
		panic(broken{fmt.Errorf(w.now.Format("15:04:05.000 ")+format, args...)})
	}
}

// run gives the servers' parts their turns, the earliest first, for some time.
func (w *world) run(duration time.Duration) {
	for end := w.now.Add(duration); ; w.steps++ {
		var first *host
		var part int
		at := end
		for _, h := range w.hosts {
			if h.server == nil {
				continue
			}
			for i, due := range &h.server.due {
				if due.Before(at) {
					first, part, at = h, i, due
				}
			}
		}
		if at.After(w.now) {
			w.now = at
		}
		if first == nil {
			return
		}
		first.turn(part)
	}
}

// latency is how long a call or a write takes: mostly a moment, and at times long enough for much else to happen.
func (w *world) latency() time.Duration {
	if w.random.IntN(50) == 0 {
		return time.Duration(w.random.IntN(800)) * time.Millisecond
	}
	return time.Duration(1+w.random.IntN(10)) * time.Millisecond
}

// upTo returns a time below a limit.
func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit)))
}

// at returns the server that answers at a URL, if from can reach it and has the same keys.
func (w *world) at(url string, from *host, keys uint64) *server {
	for _, h := range w.hosts {
		if s := h.server; h.url == url && h.side == from.side && s != nil && s.booted && (keys == 0 || h.disk.keys == keys) {
			return s
		}
	}
	return nil
}
