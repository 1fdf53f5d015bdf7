package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/watched"
)

const (
	checkInterval = 2 * time.Second
	searchPause   = 200 * time.Millisecond
	checkTimeout  = 3 * time.Second
	// searchStep is the head start of each listed backend over the next, so that hosts spread out as their lists say.
	searchStep = 50 * time.Millisecond
)

// A Check asks the backend at an address a question.
type Check = func(ctx context.Context, address string) error

// Balancer sends TCP connections to one healthy backend, and keeps to it until it fails.
type Balancer struct {
	// Current is the backend in use, or "" while none is healthy.
	Current watched.Value[string]

	preferred    string
	backends     func() []string
	ready, alive Check
	watchHost    func(context.Context, netip.AddrPort, func() time.Duration, func(hostprobe.State))
	dial         func(ctx context.Context, network, address string) (net.Conn, error)
	wake         watched.Trigger
	// searching is set while the backend in use, if any, is not ready.
	searching atomic.Bool

	mu       sync.Mutex
	conns    map[*backendConn]struct{}
	monitors map[string]*monitor
}

// NewBalancer returns a balancer over backends. It uses preferred, if that is set, whenever ready passes for it.
// alive must wait for nothing but the backend's own process.
func NewBalancer(preferred string, backends func() []string, ready, alive Check) *Balancer {
	return &Balancer{
		preferred: preferred, backends: backends, ready: ready, alive: alive,
		watchHost: hostprobe.Watch, dial: new(net.Dialer).DialContext,
		wake: watched.NewTrigger(), conns: map[*backendConn]struct{}{}, monitors: map[string]*monitor{},
	}
}

// Run checks the backends until ctx ends.
func (b *Balancer) Run(ctx context.Context) {
	var monitoring sync.WaitGroup
	defer monitoring.Wait()
	for {
		v := b.observe()
		next := v.plan()
		if next.use != v.current {
			b.Current.Set(next.use)
		}
		b.cut(next.cut)
		b.keepMonitors(ctx, &monitoring, next.monitor)
		pause, searching := watched.Beat(checkInterval), v.health[next.use] != healthy
		if searching {
			pause = searchPause
		}
		if was := b.searching.Swap(searching); searching && !was {
			b.recheck(next.monitor...)
		}
		if !watched.Pause(ctx, pause, b.wake) {
			return
		}
	}
}

func (b *Balancer) observe() backendView {
	v := backendView{preferred: b.preferred, current: b.Current.Get(), listed: b.backends(), health: map[string]health{}}
	b.mu.Lock()
	defer b.mu.Unlock()
	for address, m := range b.monitors {
		v.health[address] = m.health()
	}
	for conn := range b.conns {
		if !slices.Contains(v.connected, conn.address) {
			v.connected = append(v.connected, conn.address)
		}
	}
	return v
}

// keepMonitors has these backends checked, and no others.
func (b *Balancer) keepMonitors(ctx context.Context, running *sync.WaitGroup, addresses []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for address, m := range b.monitors {
		if !slices.Contains(addresses, address) {
			m.stop()
			delete(b.monitors, address)
		}
	}
	var delay time.Duration
	for _, address := range addresses {
		if b.monitors[address] == nil {
			ctx, stop := context.WithCancel(ctx)
			m := &monitor{owner: b, address: address, delay: delay, stop: stop, wake: watched.NewTrigger()}
			b.monitors[address], delay = m, delay+searchStep
			running.Go(func() { m.run(ctx) })
		}
	}
}

// recheck has backends checked now.
func (b *Balancer) recheck(addresses ...string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, address := range addresses {
		if m := b.monitors[address]; m != nil {
			m.wake.Fire()
		}
	}
}

func (b *Balancer) cut(addresses []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for conn := range b.conns {
		if slices.Contains(addresses, conn.address) {
			_ = conn.Conn.Close()
			delete(b.conns, conn)
		}
	}
}

// Dial connects to a healthy backend, whatever address it is given. It waits
// for one, because clients that see an error back off for far longer.
func (b *Balancer) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for {
		address, changed := b.Current.Watch()
		if address != "" {
			if conn, err := b.dialUntil(ctx, address, changed); err == nil {
				return b.track(conn, address), nil
			}
			b.recheck(address)
		}
		if !watched.Pause(ctx, searchPause, changed) {
			return nil, errors.New("no Kubernetes API server is ready")
		}
	}
}

// dialUntil gives up once another backend is in use, as a dead host would let it wait.
func (b *Balancer) dialUntil(ctx context.Context, address string, changed <-chan struct{}) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		watched.Pause(ctx, checkTimeout, changed)
		cancel()
	}()
	return b.dial(ctx, "tcp", address)
}

// Serve passes on the connections that arrive at l, until ctx ends.
func (b *Balancer) Serve(ctx context.Context, l net.Listener) {
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	for {
		client, err := l.Accept()
		if err == nil {
			go b.splice(ctx, client)
		} else if !watched.Pause(ctx, searchPause, nil) {
			return
		}
	}
}

func (b *Balancer) splice(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	backend, err := b.Dial(ctx, "", "")
	if err != nil {
		return
	}
	defer func() { _ = backend.Close() }()
	done := make(chan struct{}, 2)
	go func() { _, _ = io.Copy(backend, client); done <- struct{}{} }()
	go func() { _, _ = io.Copy(client, backend); done <- struct{}{} }()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

type backendConn struct {
	net.Conn
	address string
	owner   *Balancer
}

func (b *Balancer) track(conn net.Conn, address string) net.Conn {
	c := &backendConn{Conn: conn, address: address, owner: b}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.conns[c] = struct{}{}
	if address != b.Current.Get() {
		b.wake.Fire()
	}
	return c
}

func (c *backendConn) Close() error {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	delete(c.owner.conns, c)
	return c.Conn.Close()
}
