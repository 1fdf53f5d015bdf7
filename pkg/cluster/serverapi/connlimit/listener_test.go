package connlimit

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// fakeConn is a caller that sends without end.
type fakeConn struct {
	net.Conn
	from   string
	closed bool
}

func (c *fakeConn) RemoteAddr() net.Addr       { return &net.TCPAddr{IP: net.ParseIP(c.from), Port: 1} }
func (c *fakeConn) Read(p []byte) (int, error) { return len(p), nil }
func (c *fakeConn) Close() error               { c.closed = true; return nil }

type fakeListener struct {
	net.Listener
	next *fakeConn
}

func (l *fakeListener) Accept() (net.Conn, error) { return l.next, nil }

// rig records connections in the order of their arrival.
type rig struct {
	t       *testing.T
	source  fakeListener
	limited net.Listener
	all     []*fakeConn
}

func newRig(t *testing.T, limits Limits) *rig {
	r := &rig{t: t}
	r.limited = Listener(&r.source, limits)
	return r
}

func (r *rig) connect(from string) *Conn {
	r.source.next = &fakeConn{from: from}
	r.all = append(r.all, r.source.next)
	conn, err := r.limited.Accept()
	require.NoError(r.t, err)
	return From(Context(r.t.Context(), conn))
}

// states has an x for each connection that is closed, and a dot for each that is open.
func (r *rig) states() string {
	var out strings.Builder
	for _, c := range r.all {
		out.WriteString(map[bool]string{true: "x", false: "."}[c.closed])
	}
	return out.String()
}

const agent, flood = "192.0.2.1", "192.0.2.66"

func TestAFloodClosesItsOwnConnections(t *testing.T) {
	r := newRig(t, Limits{New: 4})
	r.connect(agent)
	for range 6 {
		r.connect(flood)
	}
	r.connect("192.0.2.2")
	require.Equal(t, ".xxxx...", r.states())
}

func TestAmongEqualsTheOldestGoes(t *testing.T) {
	r := newRig(t, Limits{New: 2})
	for _, from := range []string{"192.0.2.4", "192.0.2.1", "192.0.2.3", "192.0.2.2"} {
		r.connect(from)
	}
	require.Equal(t, "xx..", r.states())
}

func TestTrustedAndWaitingConnectionsOutlastAFloodFromTheirAddress(t *testing.T) {
	r := newRig(t, Limits{New: 2, Waiting: 1})
	server := r.connect(flood)
	server.Trust()
	server.Wait()
	r.connect(flood).Wait()
	for range 4 {
		r.connect(flood)
	}
	require.Equal(t, "..xx..", r.states())
}

func TestLongPollsHaveTheirOwnLimit(t *testing.T) {
	r := newRig(t, Limits{New: 1, Waiting: 3})
	r.connect(agent).Wait()
	for range 4 {
		r.connect(flood).Wait()
	}
	require.Equal(t, ".xx..", r.states())
}

func TestAClosedConnectionFreesItsPlaceForGood(t *testing.T) {
	r := newRig(t, Limits{New: 1, Waiting: 1})
	r.connect(agent).Wait()
	gone := r.connect(agent)
	require.NoError(t, gone.Close())
	gone.Wait()
	require.NoError(t, r.connect(flood).Close())
	require.Equal(t, ".xx", r.states())
	require.Empty(t, r.limited.(*listener).fresh.byAddress)
}

func TestBytesAreCappedUntilTrust(t *testing.T) {
	c := newRig(t, Limits{New: 1, Bytes: 100}).connect(flood)
	for range 2 {
		n, err := io.CopyN(io.Discard, c, 1000)
		require.ErrorIs(t, err, errTooMuch)
		require.EqualValues(t, 100, n)
		c.Requested()
	}
	c.Trust()
	_, err := io.CopyN(io.Discard, c, 1000)
	require.NoError(t, err)
}
