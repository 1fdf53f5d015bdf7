package hostprobe

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/watched"
)

func TestAProgramNeverSeesAProbe(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := netip.MustParseAddrPort(l.Addr().String())
	for range 20 {
		require.NoError(t, Probe(t.Context(), address))
	}
	client, err := net.Dial("tcp", address.String())
	require.NoError(t, err)
	defer func() { _ = client.Close() }()
	first, err := l.Accept()
	require.NoError(t, err)
	require.Equal(t, client.LocalAddr().String(), first.RemoteAddr().String())
	require.NoError(t, first.Close())

	require.NoError(t, l.Close())
	require.NoError(t, Probe(t.Context(), address), "a closed port is an answer too")
}

// link answers probes after its round trip, unless it loses them or fails with err.
type link struct {
	mu        sync.Mutex
	random    *rand.Rand
	roundTrip time.Duration
	loss      float64
	err       error

	probes atomic.Int64
	state  watched.Value[State]
	alarms atomic.Int64
}

func watchLink(t *testing.T, roundTrip time.Duration, loss float64) *link {
	l := &link{random: rand.New(rand.NewPCG(1, 2)), roundTrip: roundTrip, loss: loss}
	w := Watcher{Probe: l.probe, Interval: func() time.Duration { return Interval }, Step: kernelStep}
	go w.Run(t.Context(), func(s State) {
		if l.state.Set(s); s == Silent {
			l.alarms.Add(1)
		}
	})
	return l
}

func (l *link) probe(ctx context.Context) error {
	l.probes.Add(1)
	l.mu.Lock()
	lost, err := l.random.Float64() < l.loss, l.err
	l.mu.Unlock()
	if lost {
		<-ctx.Done()
	}
	if !watched.Pause(ctx, l.roundTrip, nil) {
		return ctx.Err()
	}
	return err
}

// until changes the link, and returns how long the watcher takes to reach a state.
func (l *link) until(t *testing.T, want State, loss float64, err error) time.Duration {
	l.mu.Lock()
	l.loss, l.err = loss, err
	l.mu.Unlock()
	began := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, _ = l.state.Await(ctx, func(s State) bool { return s == want }) // the time says whether it did
	return time.Since(began)
}

func TestSilenceIsFoundWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := watchLink(t, time.Millisecond, 0)
		time.Sleep(time.Minute)
		require.InDelta(t, 240, l.probes.Load(), 10)
		require.InDelta(t, 650, l.until(t, Silent, 1, nil).Milliseconds(), 150)
		require.Less(t, l.until(t, Answering, 0, nil), 1300*time.Millisecond)
		require.Less(t, l.until(t, Silent, 0, syscall.ECONNREFUSED), 300*time.Millisecond)
	})
}

func TestALossyOrDistantLinkRaisesNoAlarm(t *testing.T) {
	for roundTrip, loss := range map[time.Duration]float64{time.Millisecond: 0.1, 100 * time.Millisecond: 0.2, 700 * time.Millisecond: 0.02} {
		synctest.Test(t, func(t *testing.T) {
			l := watchLink(t, roundTrip, loss)
			time.Sleep(time.Hour)
			require.Equal(t, Answering, l.state.Get())
			require.Zero(t, l.alarms.Load(), roundTrip)
			require.Less(t, l.until(t, Silent, 1, nil), 7*time.Second)
		})
	}
}

func TestOnlyTheOtherHostsSilenceCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := watchLink(t, time.Millisecond, 1)
		require.Equal(t, time.Minute, l.until(t, Silent, 1, nil), "it has never answered")
		require.Less(t, l.until(t, Answering, 0, nil), time.Minute)
		require.Equal(t, time.Minute, l.until(t, Silent, 0, os.NewSyscallError("socket", syscall.EMFILE)))
	})
}
