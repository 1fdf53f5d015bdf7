package proxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/watched"
)

const apiA, apiB, apiC = "192.0.2.1:6443", "192.0.2.2:6443", "192.0.2.3:6443"

type apiState int

const (
	apiUp apiState = iota
	apiRefusing
	apiWaitingForEtcd
	apiFrozen
	apiHostDead
)

const etcdWait = 1900 * time.Millisecond

// fakeAPIs are three API servers behind a Balancer.
type fakeAPIs struct {
	*Balancer
	states map[string]*watched.Value[apiState]
	listed watched.Value[[]string]
	// latency delays every answer.
	latency watched.Value[time.Duration]
	asked   atomic.Int32
}

type fakeBackendConn struct {
	net.Conn
	closed atomic.Bool
}

func (c *fakeBackendConn) Close() error {
	c.closed.Store(true)
	return nil
}

func withAPIs(t *testing.T, preferred string, first map[string]apiState, test func(*testing.T, *fakeAPIs)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeAPIs{states: map[string]*watched.Value[apiState]{apiA: {}, apiB: {}, apiC: {}}}
		for address, state := range first {
			f.states[address].Set(state)
		}
		f.listed.Set([]string{apiA, apiB, apiC})
		f.Balancer = NewBalancer(preferred, f.listed.Get, f.answer(etcdWait), f.answer(0))
		f.watchHost, f.dial = f.tellOfHost, f.connect
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		running.Go(func() { f.Run(t.Context()) })
		test(t, f)
	})
}

func (f *fakeAPIs) answer(forEtcd time.Duration) Check {
	return func(ctx context.Context, address string) error {
		f.asked.Add(1)
		state, err := f.states[address].Await(ctx, func(s apiState) bool { return s < apiFrozen })
		switch {
		case err != nil:
			return err
		case state == apiRefusing:
			return errors.New("refused")
		case state == apiWaitingForEtcd:
			watched.Pause(ctx, forEtcd, nil)
		}
		watched.Pause(ctx, f.latency.Get(), nil)
		return ctx.Err()
	}
}

func (f *fakeAPIs) tellOfHost(ctx context.Context, address netip.AddrPort, _ func() time.Duration, tell func(hostprobe.State)) {
	for ctx.Err() == nil {
		state, changed := f.states[address.String()].Watch()
		if state == apiHostDead {
			tell(hostprobe.Silent)
		} else {
			tell(hostprobe.Answering)
		}
		watched.Pause(ctx, time.Hour, changed)
	}
}

func (f *fakeAPIs) connect(ctx context.Context, _, address string) (net.Conn, error) {
	state, err := f.states[address].Await(ctx, func(s apiState) bool { return s != apiHostDead })
	if state == apiRefusing {
		err = errors.New("refused")
	}
	return &fakeBackendConn{}, err
}

// open connects, and requires that it reaches a backend within a time.
func (f *fakeAPIs) open(t *testing.T, want string, limit time.Duration) *fakeBackendConn {
	t.Helper()
	began := time.Now()
	conn, err := f.Dial(t.Context(), "", "")
	require.NoError(t, err)
	require.Equal(t, want, conn.(*backendConn).address)
	require.LessOrEqual(t, time.Since(began), limit)
	synctest.Wait()
	return conn.(*backendConn).Conn.(*fakeBackendConn)
}

func letPass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestTheBalancerLeavesASilentHostAndWaitsForNoOther(t *testing.T) {
	withAPIs(t, "", nil, func(t *testing.T, f *fakeAPIs) {
		conn := f.open(t, apiA, 0)
		f.states[apiB].Set(apiHostDead)
		f.states[apiA].Set(apiHostDead)
		f.open(t, apiC, searchStep)
		require.True(t, conn.closed.Load())
	})
}

func TestTheBalancerLeavesAClosedPortAtTheFirstConnection(t *testing.T) {
	withAPIs(t, "", nil, func(t *testing.T, f *fakeAPIs) {
		f.open(t, apiA, 0)
		f.states[apiA].Set(apiRefusing)
		f.open(t, apiB, 0)
	})
}

func TestTheBalancerCutsNothingUntilAnotherIsReady(t *testing.T) {
	withAPIs(t, "", map[string]apiState{apiB: apiRefusing, apiC: apiRefusing}, func(t *testing.T, f *fakeAPIs) {
		conn := f.open(t, apiA, 0)
		f.states[apiA].Set(apiHostDead)
		letPass(time.Second)
		require.Equal(t, apiA, f.Current.Get())
		letPass(time.Minute)
		require.Empty(t, f.Current.Get())
		require.False(t, conn.closed.Load())

		f.states[apiC].Set(apiUp)
		f.open(t, apiC, searchPause)
		require.True(t, conn.closed.Load())
	})
}

func TestTheBalancerLeavesAFrozenProcess(t *testing.T) {
	withAPIs(t, "", nil, func(t *testing.T, f *fakeAPIs) {
		conn := f.open(t, apiA, 0)
		letPass(time.Minute - time.Millisecond)
		f.states[apiA].Set(apiFrozen)
		letPass(time.Millisecond + lateAfter + patience)
		require.Equal(t, apiB, f.Current.Get())
		require.True(t, conn.closed.Load())
	})
}

func TestTheBalancerKeepsToASlowBackend(t *testing.T) {
	withAPIs(t, "", nil, func(t *testing.T, f *fakeAPIs) {
		conn := f.open(t, apiA, 0)
		f.states[apiA].Set(apiWaitingForEtcd)
		letPass(time.Minute)
		f.states[apiA].Set(apiUp)
		letPass(time.Hour)
		for _, latency := range []time.Duration{500 * time.Millisecond, 2500 * time.Millisecond} {
			f.latency.Set(latency)
			letPass(time.Minute)
		}
		require.Equal(t, apiA, f.Current.Get())
		require.False(t, conn.closed.Load())
	})
}

func TestTheBalancerAsksOnlyItsBackendWhileAllIsWell(t *testing.T) {
	withAPIs(t, "", nil, func(t *testing.T, f *fakeAPIs) {
		letPass(time.Second)
		f.asked.Store(0)
		letPass(time.Minute)
		require.EqualValues(t, time.Minute/checkInterval, f.asked.Load())
	})
}

func TestTheBalancerWatchesConnectionsFromBeforeASwitch(t *testing.T) {
	withAPIs(t, apiC, map[string]apiState{apiC: apiRefusing}, func(t *testing.T, f *fakeAPIs) {
		early := f.open(t, apiA, 0)
		f.states[apiC].Set(apiUp)
		letPass(time.Minute)
		own := f.open(t, apiC, 0)
		require.False(t, early.closed.Load())

		f.states[apiA].Set(apiHostDead)
		synctest.Wait()
		require.True(t, early.closed.Load())
		require.False(t, own.closed.Load())
	})
}

func TestTheBalancerLeavesAnUnlistedBackendOnceAnotherIsReady(t *testing.T) {
	withAPIs(t, "", map[string]apiState{apiB: apiRefusing}, func(t *testing.T, f *fakeAPIs) {
		conn := f.open(t, apiA, 0)
		f.listed.Set([]string{apiB})
		letPass(time.Minute)
		require.Equal(t, apiA, f.Current.Get())
		f.states[apiB].Set(apiUp)
		letPass(checkInterval)
		require.Equal(t, apiB, f.Current.Get())
		require.True(t, conn.closed.Load())
	})
}
