package proxy

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/watched"
)

const (
	// lateAfter is how long a check may take before the backend is asked whether it runs at all. It may only be waiting for etcd.
	lateAfter = 200 * time.Millisecond
	// patience is how long it then has to answer, plus slowFactor times its slowest recent check.
	patience   = time.Second
	slowFactor = 4
	// slowDecay, applied at each check, halves the memory of a slow one in about a minute.
	slowDecay = 0.98
	// patienceSteps cuts that wait into parts, so that a pause of this process uses up only one.
	patienceSteps = 10
)

// A monitor keeps checking one of a Balancer's backends.
type monitor struct {
	owner   *Balancer
	address string
	// delay comes before the first check.
	delay time.Duration
	stop  context.CancelFunc
	wake  watched.Trigger

	// checked is the health that the checks show, and silent is set while the host's kernel does not answer.
	checked atomic.Int32
	silent  atomic.Bool
}

func (m *monitor) health() health {
	checked := health(m.checked.Load())
	if checked == healthy && m.silent.Load() {
		return doubtful
	}
	return checked
}

func (m *monitor) report(now health) {
	if health(m.checked.Swap(int32(now))) != now {
		m.owner.wake.Fire()
	}
}

func (m *monitor) run(ctx context.Context) {
	if !watched.Pause(ctx, m.delay, nil) {
		return
	}
	b := m.owner
	// The preferred one is on this host. It gets the whole timeout, as a server that doubts it also gives up the API address.
	remote := m.address != b.preferred
	var probing sync.WaitGroup
	defer probing.Wait()
	if address, err := netip.ParseAddrPort(m.address); err == nil && remote {
		probing.Go(func() {
			b.watchHost(ctx, address, func() time.Duration { return hostprobe.Interval }, func(state hostprobe.State) {
				m.silent.Store(state == hostprobe.Silent)
				b.wake.Fire()
			})
		})
	}
	for slowest := time.Duration(0); ; {
		began, pause := time.Now(), checkInterval
		if m.check(ctx, remote, patience+slowFactor*slowest) == nil {
			slowest = max(time.Since(began), time.Duration(float64(slowest)*slowDecay))
			m.report(healthy)
			pause = watched.Beat(checkInterval)
		} else if m.report(unhealthy); !remote || b.searching.Load() {
			pause = searchPause
		}
		if !watched.Pause(ctx, pause, m.wake) {
			return
		}
	}
}

func (m *monitor) check(ctx context.Context, mayDoubt bool, wait time.Duration) error {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if mayDoubt && health(m.checked.Load()) == healthy {
		asking.Go(func() { m.doubtIfFrozen(ctx, wait) })
	}
	return m.owner.ready(ctx, m.address)
}

// doubtIfFrozen runs beside a check, which ends ctx.
func (m *monitor) doubtIfFrozen(ctx context.Context, wait time.Duration) {
	if !watched.Pause(ctx, lateAfter, nil) {
		return
	}
	asking, answered := context.WithCancel(ctx)
	go func() {
		defer answered()
		_ = m.owner.alive(asking, m.address) // what fails this fails the check too
	}()
	for range patienceSteps {
		if !watched.Pause(asking, wait/patienceSteps, nil) {
			return
		}
	}
	m.report(doubtful)
}
