package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestFiftyAgentsJoinTogetherFromOneAddress(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	const token = "chosen-by-an-operator"
	cluster.Flags = []string{"--agent-token", token}
	cluster.Grow(t, harness.EtcdOnly)
	a := cluster.Servers[0]
	agents := make([]harness.Joiner, 50)
	for i := range agents {
		agents[i] = harness.NewJoiner(fmt.Sprint("agent-", i), fmt.Sprint("192.0.2.", i+1), "203.0.113.1")
	}
	renewAll := func(t *testing.T) {
		require.Empty(t, atOnce(len(agents), func(i int) error { return agents[i].Renew(t.Context(), a) }))
	}

	harness.Step(t, "none is turned away", func(t *testing.T) {
		require.Empty(t, atOnce(len(agents), func(i int) error { return agents[i].Enrol(t.Context(), a, token) }))
		renewAll(t)
	})
	harness.Step(t, "wrong tokens from there lock out neither them nor a generated token", func(t *testing.T) {
		a.Quorate(t, "token", "rotate", "--agent")
		_, generated := a.ReadToken(t, harness.FileAgentToken)
		late := harness.NewJoiner("late", "192.0.2.100")
		require.Contains(t, fmt.Sprint(atOnce(20, func(int) error { return late.Enrol(t.Context(), a, token) })), "429 ")
		renewAll(t)
		require.NoError(t, late.Enrol(t.Context(), a, generated))
	})
}

// A caller opens connections to the server API from one loopback address, without credentials.
type caller struct {
	t      *testing.T
	server *harness.Server
	from   netip.Addr
}

func (c caller) dial() net.Conn {
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.from, 0)), Timeout: harness.Deadline}
	conn, err := dialer.Dial("tcp", c.server.Addr(harness.ServerPort))
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(c.t, conn.SetDeadline(time.Now().Add(harness.Deadline)))
	return conn
}

func (c caller) handshake(protocols ...string) *tls.Conn {
	config, err := c.server.Trust(harness.FileServerCA)
	require.NoError(c.t, err)
	config.ServerName, config.NextProtos = c.server.IP.String(), protocols
	conn := tls.Client(c.dial(), config)
	require.NoError(c.t, conn.Handshake())
	return conn
}

// locate sends a request for the cluster's location. The server may hang up before it has read all of it.
func (c caller) locate(length int, body string) *tls.Conn {
	conn := c.handshake()
	_, _ = fmt.Fprintf(conn, "POST /v1/whereabouts HTTP/1.1\r\nHost: quorate\r\nContent-Length: %d\r\n\r\n%s", length, body)
	return conn
}

func statusOf(t *testing.T, conn net.Conn) int {
	t.Helper()
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	require.NoError(t, reply.Body.Close())
	return reply.StatusCode
}

func residentMiB(t *testing.T, s *harness.Server) int {
	var size, resident int
	_, err := fmt.Sscan(harness.ReadFile(t, fmt.Sprintf("/proc/%d/statm", s.PID())), &size, &resident)
	require.NoError(t, err)
	return resident * os.Getpagesize() >> 20
}

func openFiles(t *testing.T, s *harness.Server) int {
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID()))
	require.NoError(t, err)
	return len(files)
}

func TestAnonymousCallersCostLittleAndLockNobodyOut(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly)
	a := cluster.Servers[0]
	_, token := a.ReadToken(t, harness.FileAgentToken)
	ping := func(t *testing.T) {
		status, _, err := a.Get(t.Context(), "/ping")
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, status)
	}

	t.Run("large bodies are not kept", func(t *testing.T) {
		stranger, before := caller{t, a, cluster.NextIP()}, residentMiB(t, a)
		unfinished := `"` + strings.Repeat("x", 1<<20-2)
		for range 200 {
			stranger.locate(1<<20, unfinished)
		}
		ping(t)
		require.Less(t, residentMiB(t, a)-before, 100)
	})
	t.Run("a connection carries one request at a time", func(t *testing.T) {
		conn := caller{t, a, cluster.NextIP()}.handshake("h2", "http/1.1")
		require.Equal(t, "http/1.1", conn.ConnectionState().NegotiatedProtocol)
	})
	t.Run("a flood closes its own connections, and no agent's long poll", func(t *testing.T) {
		const polls, flood, allowed = 1200, 2000, 1024
		_, reply, err := a.Post(t.Context(), "/v1/whereabouts", "", `""`)
		require.NoError(t, err)
		var location struct{ Digest json.RawMessage }
		require.NoError(t, json.Unmarshal([]byte(reply), &location))
		agents, stranger := caller{t, a, cluster.NextIP()}, caller{t, a, cluster.NextIP()}
		var waiting []net.Conn
		for range polls {
			waiting = append(waiting, agents.locate(len(location.Digest), string(location.Digest)))
		}

		for range flood {
			stranger.dial()
		}
		ping(t) // so all of the flood has been accepted
		require.Less(t, openFiles(t, a), polls+allowed+100)
		require.NoError(t, harness.NewJoiner("agent", "192.0.2.1").Enrol(t.Context(), a, token))
		cluster.Grow(t, harness.EtcdOnly) // which is news for the agents
		for _, conn := range waiting {
			require.Equal(t, http.StatusOK, statusOf(t, conn))
		}
	})
}
