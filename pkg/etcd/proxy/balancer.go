package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
)

const (
	checkInterval = 2 * time.Second
	searchPause   = 200 * time.Millisecond
	checkTimeout  = 3 * time.Second
)

// Balancer sends TCP connections to one healthy backend, and keeps to it until it fails.
type Balancer struct {
	// Current is the backend in use, or "" while none is healthy.
	Current watched.Value[string]

	preferred string
	backends  func() []string
	check     func(ctx context.Context, address string) error
	wake      watched.Trigger

	mu    sync.Mutex
	conns map[*backendConn]struct{}
}

// NewBalancer returns a balancer over backends. It uses preferred, if that is
// set, whenever check passes for it.
func NewBalancer(preferred string, backends func() []string, check func(context.Context, string) error) *Balancer {
	return &Balancer{preferred: preferred, backends: backends, check: check, wake: watched.NewTrigger(), conns: map[*backendConn]struct{}{}}
}

// Run checks the backends until ctx ends.
func (b *Balancer) Run(ctx context.Context) {
	for {
		current, failed := b.choose(ctx)
		if current != b.Current.Get() {
			b.Current.Set(current)
		}
		if current != "" {
			// A frozen backend would hold its watches open and silent. With nowhere
			// better to go, though, cutting them gains nothing.
			b.cut(failed)
		}
		pause := checkInterval
		if current == "" || (b.preferred != "" && current != b.preferred) {
			pause = searchPause
		}
		if !watched.Pause(ctx, pause, b.wake) {
			return
		}
	}
}

func (b *Balancer) choose(ctx context.Context) (healthy string, failed []string) {
	// One that is no longer listed is about to go, and serves only while no other does.
	backends, current := b.backends(), b.Current.Get()
	order := slices.Concat([]string{b.preferred, current}, backends)
	if current != b.preferred && !slices.Contains(backends, current) {
		order = slices.Concat([]string{b.preferred}, backends, []string{current})
		defer func() {
			if healthy != current {
				failed = append(failed, current)
			}
		}()
	}
	for _, address := range order {
		if address == "" || slices.Contains(failed, address) {
			continue
		}
		checkCtx, cancel := context.WithTimeout(ctx, checkTimeout)
		err := b.check(checkCtx, address)
		cancel()
		if err == nil {
			return address, failed
		}
		failed = append(failed, address)
	}
	return "", failed
}

func (b *Balancer) cut(addresses []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for conn := range b.conns {
		if slices.Contains(addresses, conn.address) {
			_ = conn.Conn.Close()
		}
	}
}

// Dial connects to a healthy backend, whatever address it is given. It waits
// for one, because clients that see an error back off for far longer.
func (b *Balancer) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	dialer := net.Dialer{Timeout: checkTimeout}
	for {
		address, changed := b.Current.Watch()
		if address != "" {
			if conn, err := dialer.DialContext(ctx, "tcp", address); err == nil {
				return b.track(conn, address), nil
			}
			b.wake.Fire()
		}
		if !watched.Pause(ctx, searchPause, changed) {
			return nil, errors.New("no Kubernetes API server is ready")
		}
	}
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
	return c
}

func (c *backendConn) Close() error {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	delete(c.owner.conns, c)
	return c.Conn.Close()
}
