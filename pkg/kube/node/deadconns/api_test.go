package deadconns

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	discoveryv1 "k8s.io/api/discovery/v1"

	"quorate.dev/quorate/pkg/base/watched"
)

func TestConnectionsEndOnlyIfTheirServerHasLeftAndIsSilent(t *testing.T) {
	leaves, stays := netip.MustParseAddrPort("192.0.2.1:6443"), netip.MustParseAddrPort("192.0.2.2:6443")
	type answer = func(context.Context) error
	answers := func(context.Context) error { return nil }
	refuses := func(context.Context) error { return errors.New("refused") }
	silent := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	var sent atomic.Int32
	lossy := func(ctx context.Context) error {
		if sent.Add(1) < probes {
			return silent(ctx)
		}
		return nil
	}
	for name, test := range map[string]struct {
		host, process answer
		backAfter     time.Duration
		first         time.Duration
		searches      int
	}{
		"a dead host":            {silent, silent, time.Minute, hostPatience, 6},
		"a frozen process":       {answers, silent, time.Minute, processPatience, 6},
		"a planned stop":         {answers, answers, time.Minute, 0, 0},
		"one over a lossy link":  {lossy, answers, time.Minute, 0, 0},
		"a process that is gone": {answers, refuses, time.Minute, 0, 0},
		"a host that comes back": {silent, silent, hostPatience + firstPause/2, hostPatience, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var searches []time.Time
			c := &Closer{
				probe: func(ctx context.Context, _ netip.AddrPort) error { return test.host(ctx) },
				alive: func(ctx context.Context, _ string) error { return test.process(ctx) },
				endAllTo: func(server netip.AddrPort) (int, error) {
					require.Equal(t, leaves, server)
					searches = append(searches, time.Now())
					return 0, nil
				},
			}
			var listed watched.Value[[]netip.AddrPort]
			listed.Set([]netip.AddrPort{leaves, stays})
			ctx, cancel := context.WithCancel(t.Context())
			var following sync.WaitGroup
			following.Go(func() { c.follow(ctx, &listed) })
			time.Sleep(time.Minute)
			left := time.Now()
			listed.Set([]netip.AddrPort{stays})
			time.Sleep(test.backAfter)
			listed.Set([]netip.AddrPort{leaves, stays})
			time.Sleep(time.Minute)
			cancel()
			following.Wait()
			if require.Len(t, searches, test.searches, name); test.searches > 0 {
				require.Equal(t, test.first, searches[0].Sub(left), name)
			}
		})
	}
}

func TestServersHaveTheSlicesPort(t *testing.T) {
	slice := &discoveryv1.EndpointSlice{
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"fd00::1"}}}, Ports: []discoveryv1.EndpointPort{{Port: new(int32(8443))}},
	}
	require.Equal(t, []netip.AddrPort{netip.MustParseAddrPort("[fd00::1]:8443")}, serversOf(slice))
}
