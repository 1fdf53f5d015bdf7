package impair

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const ms = time.Millisecond

type timedDisk struct {
	Disk
	now time.Time
}

func (d *timedDisk) flush(times int, took time.Duration) {
	for range times {
		d.Disk = d.beginSync(d.now).endSync(d.now.Add(took))
		d.now = d.now.Add(took + 100*ms)
	}
}

func TestADiskIsSlowOnlyIfThatLasts(t *testing.T) {
	d := timedDisk{now: time.Unix(1000, 0)}
	for range 10 {
		d.flush(4, 500*ms)
		d.flush(1, 5*ms)
		d.flush(1, time.Minute) // as when the process was frozen
		d.flush(1, 5*ms)
		require.False(t, d.Impaired(d.now))
	}
	d.flush(6, 432*ms)
	require.Equal(t, 430*ms, d.Slow(d.now))
	d.flush(6, 600*ms)
	require.Equal(t, 430*ms, d.Slow(d.now), "a small change would rewrite EtcdCluster for nothing")
	d.flush(6, 2*time.Second)
	require.Equal(t, 2*time.Second, d.Slow(d.now))

	d.flush(200, 5*ms)
	require.True(t, d.Impaired(d.now), "it is not trusted again at once")
	d.flush(100, 5*ms)
	require.False(t, d.Impaired(d.now))
}

func TestAFlushThatDoesNotEndIsAHungDisk(t *testing.T) {
	began := time.Unix(1000, 0)
	d := Disk{}.beginSync(began)
	require.False(t, d.Impaired(began.Add(4*time.Second)))
	require.Equal(t, began, d.HungSince(began.Add(6*time.Second)))
	require.Zero(t, d.endSync(began.Add(time.Minute)).HungSince(began.Add(time.Minute)))
}

// probeLinks sends probes over links that lose these shares of them, and counts the verdicts.
func probeLinks(rounds int, shares ...float64) (lossy int, n Network) {
	random, links, now := rand.New(rand.NewPCG(1, 2)), make([]Link, len(shares)), time.Unix(1000, 0)
	for range rounds {
		for i, share := range shares {
			if random.Float64() < share {
				links[i] = links[i].After(400*ms, true)
			} else {
				links[i] = links[i].After(time.Duration(i+1)*50*ms, false)
			}
		}
		now = now.Add(time.Second)
		if n = n.After(links, now); n.Lossy(now) > 0 {
			lossy++
		}
	}
	return lossy, n
}

func TestAServerBlamesOnlyItsOwnLink(t *testing.T) {
	const day = 86400
	lossy, n := probeLinks(day, 0.02, 0.02)
	require.Zero(t, lossy, "1% each way is what long links have")
	require.Equal(t, 100*ms, n.RoundTrip)
	lossy, _ = probeLinks(day, 0.5, 0)
	require.Zero(t, lossy, "the fault is at the other end")
	lossy, _ = probeLinks(day, 0.5)
	require.Zero(t, lossy, "the fault may be at either end")
	lossy, _ = probeLinks(day, 0.3, 0.3)
	require.Greater(t, lossy, day-60, "found within a minute, and never let go")
}

func TestAQuickProbeWasNotLost(t *testing.T) {
	var l Link
	for range 64 {
		l = l.After(40*ms, true)
	}
	require.Zero(t, Network{}.After([]Link{l, l}, time.Unix(1000, 0)).Lossy(time.Unix(1000, 0)))
}
