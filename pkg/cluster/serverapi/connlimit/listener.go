// Package connlimit bounds what callers without credentials can cost a server.
//
// A plain cap would let them take every place and lock the others out. Here a
// new connection is always accepted. To make room, the oldest one is closed of
// the address that has the most, so a flood closes its own connections. Those
// that have shown credentials are neither counted nor closed.
package connlimit

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

// Limits apply to the connections that have shown no credentials.
type Limits struct {
	// New caps those that are in a handshake, in a request or idle.
	New int
	// Waiting caps those that hold a long poll. They are counted apart, so that a flood of new ones closes none.
	Waiting int
	// Bytes caps what each may send from one request to the next, handshake included.
	Bytes int64
}

var errTooMuch = errors.New("the caller has sent too much without showing credentials")

type listener struct {
	net.Listener
	bytes int64

	// mu guards the pools, and each connection's place in them.
	mu             sync.Mutex
	fresh, waiting pool
}

// Listener returns l with limits. An HTTP server on it needs [Context] as its ConnContext.
func Listener(l net.Listener, limits Limits) net.Listener {
	return &listener{Listener: l, bytes: limits.Bytes, fresh: newPool(limits.New), waiting: newPool(limits.Waiting)}
}

func (l *listener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: raw, listener: l}
	c.address, _, _ = net.SplitHostPort(raw.RemoteAddr().String())
	l.mu.Lock()
	evicted := l.fresh.add(c)
	l.mu.Unlock()
	evicted.drop()
	return c, nil
}

// Conn is a connection of a [Listener]. Requested, Trust and Wait do nothing on a nil Conn.
type Conn struct {
	net.Conn
	listener *listener
	address  string
	trusted  atomic.Bool
	// read counts the bytes since the last request began.
	read atomic.Int64

	// pool is nil once the connection is trusted or closed.
	pool  *pool
	place *list.Element
	order uint64
}

type connKey struct{}

// Context is for http.Server's ConnContext.
func Context(ctx context.Context, c net.Conn) context.Context {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return context.WithValue(ctx, connKey{}, c)
}

// From returns the connection that a request's context belongs to, or nil if it has no limits.
func From(ctx context.Context) *Conn {
	c, _ := ctx.Value(connKey{}).(*Conn)
	return c
}

// Requested notes that a request has begun, and so renews the connection's allowance of bytes.
func (c *Conn) Requested() {
	if c != nil {
		c.read.Store(0)
	}
}

// Trust lifts all limits from a connection that has shown credentials.
func (c *Conn) Trust() {
	if c != nil && !c.trusted.Swap(true) {
		c.move(nil)
	}
}

// Wait counts the connection as one that holds a long poll, until it is closed.
func (c *Conn) Wait() {
	if c != nil {
		c.move(&c.listener.waiting)
	}
}

// Read fails once an untrusted caller has used up its bytes.
func (c *Conn) Read(p []byte) (int, error) {
	if !c.trusted.Load() {
		left := c.listener.bytes - c.read.Load()
		if left <= 0 {
			return 0, errTooMuch
		}
		p = p[:min(int64(len(p)), left)]
	}
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

// Close frees the connection's place.
func (c *Conn) Close() error {
	c.move(nil)
	return c.Conn.Close()
}

func (c *Conn) move(to *pool) {
	var evicted *Conn
	c.listener.mu.Lock()
	if c.pool != nil {
		c.pool.remove(c)
		if to != nil {
			evicted = to.add(c)
		}
	}
	c.listener.mu.Unlock()
	evicted.drop()
}

// drop closes a connection that has lost its place. Its server notices, and ends the request.
func (c *Conn) drop() {
	if c != nil {
		_ = c.Conn.Close()
	}
}
