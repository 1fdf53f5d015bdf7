package impair

import (
	"context"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Meter dials the connection to one member, and keeps the Link that its probes show.
type Meter struct {
	mu     sync.Mutex
	conn   *net.TCPConn
	resent uint32
	link   Link
}

// Dial connects to a TCP address. The connection takes the place of the last one.
func (m *Meter) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.conn, m.resent = conn.(*net.TCPConn), 0
	}
	return conn, err
}

// Answered notes a probe that was answered.
func (m *Meter) Answered(took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.resent
	if raw, err := m.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails only if the connection has closed since
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				m.resent = info.Total_retrans
			}
		})
	}
	m.link = m.link.After(took, m.resent > before)
}

// Link returns what the probes have shown.
func (m *Meter) Link() Link {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.link
}

// RoundTrip returns the time of the quickest recent probe.
func (m *Meter) RoundTrip() time.Duration { return m.Link().roundTrip() }
