package harness

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Role says which parts a server runs. Each part left out saves seconds of CPU.
type Role int

// The roles.
const (
	// Full runs etcd and the whole control plane.
	Full Role = iota
	// EtcdAndAPI runs etcd and the API server.
	EtcdAndAPI
	// EtcdOnly runs no part of Kubernetes.
	EtcdOnly
	// NoEtcd runs the API server alone.
	NoEtcd
	// Agent is no server: it runs `quorate agent`.
	Agent
	// Witness is none either: it runs `quorate witness`.
	Witness
)

var roleFlags = map[Role][]string{
	EtcdAndAPI: {"--disable-controller-manager", "--disable-scheduler"},
	EtcdOnly:   {"--disable-controller-manager", "--disable-scheduler", "--disable-apiserver"},
	NoEtcd:     {"--disable-controller-manager", "--disable-scheduler", "--disable-etcd"},
}

// A Server is one `quorate server`, across its restarts. Its exported fields
// are read at each start; the flag for an empty one is left out.
type Server struct {
	Name            string
	IP              netip.Addr
	Role            Role
	DataDir, Config string
	ClusterInit     bool
	// Join is the value of --server.
	Join  string
	Token string
	// Flags and Env are added to the command line and the environment.
	Flags, Env []string
	// Pods leaves out --disable-agent.
	Pods bool
	// Enter goes before the command, to run it on another host.
	Enter []string
	// Binary is the installed quorate.
	Binary string

	cluster *Cluster
	home    string
	runs    []*run
}

func (s *Server) args() []string {
	args := []string{"server", "--node-name", s.Name, "--node-ip", s.IP.String(), "--data-dir", s.DataDir, "--config", s.Config}
	switch {
	case s.Role == Agent:
		args[0] = "agent"
	case s.Role == Witness:
		args[0] = "witness"
	case !s.Pods:
		args = append(args, "--disable-agent")
	}
	if s.ClusterInit {
		args = append(args, "--cluster-init")
	}
	if s.Join != "" {
		args = append(args, "--server", s.Join)
	}
	if s.Token != "" {
		args = append(args, "--token", s.Token)
	}
	return slices.Concat(args, roleFlags[s.Role], s.Flags)
}

// Addr returns the server's address with a port.
func (s *Server) Addr(port uint16) string { return netip.AddrPortFrom(s.IP, port).String() }

// URL returns the HTTPS URL of one of the server's ports.
func (s *Server) URL(port uint16) string { return "https://" + s.Addr(port) }

// Path locates a file inside the data dir.
func (s *Server) Path(file string) string { return filepath.Join(s.DataDir, file) }

// current returns the latest run, or nil.
func (s *Server) current() *run {
	if len(s.runs) == 0 {
		return nil
	}
	return s.runs[len(s.runs)-1]
}

// Launch starts the process and does not wait for it.
func (s *Server) Launch(t testing.TB) {
	t.Helper()
	require.False(t, s.Running(), "server %s is already running", s.Name)
	stem := filepath.Join(s.home, fmt.Sprintf("run-%d", len(s.runs)+1))
	r, err := launch(s.command(context.Background(), s.Binary, s.Env, s.args()), stem)
	require.NoError(t, err)
	s.runs = append(s.runs, r)
}

// WaitReady waits until the server tells its init system and /readyz that it is up.
func (s *Server) WaitReady(t testing.TB) {
	t.Helper()
	Eventually(t, "server "+s.Name+" is ready", func(ctx context.Context) error {
		if err := s.Alive(ctx); err != nil {
			return fmt.Errorf("%w: %w", errHopeless, err)
		}
		if s.Notified("READY") != "1" {
			return fmt.Errorf("no READY=1; its status is %q", s.Notified("STATUS"))
		}
		if s.Role == Agent || s.Role == Witness {
			return nil
		}
		status, body, err := s.Get(ctx, "/readyz")
		if err != nil {
			return err
		}
		return Expect(status == http.StatusOK, "/readyz answers %d %s", status, body)
	})
}

// Start launches the server and waits until it is ready.
func (s *Server) Start(t testing.TB) {
	t.Helper()
	s.Launch(t)
	s.WaitReady(t)
}

// Stop sends SIGTERM, and asserts that the server exits with 0 and leaves no children.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	s.end(t, syscall.SIGTERM)
	state := s.current().cmd.ProcessState
	require.True(t, state.Success(), "server %s after SIGTERM: %s", s.Name, state)
}

// Terminate sends SIGTERM and waits, for a server that may be about to die anyway.
func (s *Server) Terminate(t testing.TB) {
	t.Helper()
	s.end(t, syscall.SIGTERM)
}

// Kill sends SIGKILL to the server alone, and asserts that its children die with it.
func (s *Server) Kill(t testing.TB) {
	t.Helper()
	s.end(t, syscall.SIGKILL)
}

// Wipe deletes the data dir of a server that is not running.
func (s *Server) Wipe(t testing.TB) {
	t.Helper()
	require.False(t, s.Running())
	require.NoError(t, os.RemoveAll(s.DataDir))
}

// Restart stops the server and starts it again.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Stop(t)
	s.Start(t)
}

// Pause freezes the server, which then looks hung: its ports are open and nothing answers.
func (s *Server) Pause(t testing.TB) {
	t.Helper()
	s.signal(t, syscall.SIGSTOP)
	Eventually(t, "server "+s.Name+" is frozen", func(context.Context) error {
		return Expect(!s.Running() || frozen(s.PID()), "a thread still runs")
	})
}

// Resume undoes Pause.
func (s *Server) Resume(t testing.TB) {
	t.Helper()
	s.signal(t, syscall.SIGCONT)
}

// signal asserts that the server is there to be signalled, unless a fault that the test set may have just ended it.
func (s *Server) signal(t testing.TB, sig syscall.Signal) {
	t.Helper()
	err := s.current().cmd.Process.Signal(sig)
	if log := s.Log(); !strings.Contains(log, LogFailpoint) && !strings.Contains(log, syscall.ENOSPC.Error()) {
		require.NoError(t, err, "server %s is not running", s.Name)
	}
}

func (s *Server) end(t testing.TB, sig syscall.Signal) {
	t.Helper()
	r, children := s.current(), s.Children()
	r.signalled = true
	s.signal(t, sig)
	select {
	case <-r.exited:
	case <-time.After(Deadline):
		t.Errorf("server %s is still running %s after the signal %q", s.Name, Deadline, sig)
		_ = r.cmd.Process.Signal(syscall.SIGQUIT) // logs its goroutines and exits
		<-r.exited
	}
	for _, child := range children {
		if err := Within(checkTimeout, child.Gone); err != nil {
			t.Errorf("server %s left a child behind: %v", s.Name, err)
			_ = child.Kill()
		}
	}
}

// Running reports whether the process of the latest start still lives.
func (s *Server) Running() bool { return s.current() != nil && s.current().running() }

// Alive is Running as a Check.
func (s *Server) Alive(context.Context) error {
	return Expect(s.Running(), "server %s is not running", s.Name)
}

// PID returns the process ID of the latest start.
func (s *Server) PID() int { return s.current().cmd.Process.Pid }

// Log returns what the server has written since its latest start.
func (s *Server) Log() string { return s.current().log() }

// WaitLog waits until a line of Log contains phrase, and returns all such lines.
func (s *Server) WaitLog(t testing.TB, phrase string) (lines []string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("server %s logs %q", s.Name, phrase), func(context.Context) error {
		lines = Grep(s.Log(), phrase)
		return Expect(len(lines) > 0, "no such line")
	})
	return lines
}

// Notified returns the last value that the server sent its init system for a
// key, such as READY or STATUS, since its latest start.
func (s *Server) Notified(key string) string { return s.current().notified(key) }
