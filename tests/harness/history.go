package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// HistoryLog is what `quorate history log` prints.
type HistoryLog struct {
	Changes []struct {
		Revision                                       int64
		Verb, Resource, Namespace, Name, Manager, Note string
	}
	Gaps []struct{ Cause string }
}

// HistoryLog runs that command with these arguments.
func (s *Server) HistoryLog(t testing.TB, args ...string) (log HistoryLog) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(s.Quorate(t, append([]string{"history", "log", "-o", "json"}, args...)...)), &log))
	return log
}

// Revision returns the cluster's present one, as a command takes it.
func (s *Server) Revision(t testing.TB) string {
	t.Helper()
	reply, err := s.Etcd(t).Get(t.Context(), "any")
	require.NoError(t, err)
	return strconv.FormatInt(reply.Header.Revision, 10)
}

// A Past is a running `quorate history open`.
type Past struct {
	Kubeconfig string
	PID        int
	// Output is what it had printed when it became ready.
	Output string
	// End sends it a signal, and returns its exit code.
	End func(syscall.Signal) int
}

// OpenHistory runs that command until it serves.
func (s *Server) OpenHistory(t testing.TB, args ...string) Past {
	t.Helper()
	log, err := os.CreateTemp(s.home, "history-*.log")
	require.NoError(t, err)
	p := Past{Kubeconfig: filepath.Join(s.home, "past.yaml")}
	cmd := s.command(t.Context(), s.Binary, []string{"QUORATE_DATA_DIR=" + s.DataDir}, append([]string{"history", "open", "--write-kubeconfig", p.Kubeconfig}, args...))
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	p.PID = cmd.Process.Pid
	p.End = func(signal syscall.Signal) int {
		_, _, _ = cmd.Process.Signal(signal), cmd.Wait(), log.Close()
		return cmd.ProcessState.ExitCode()
	}
	t.Cleanup(func() { p.End(syscall.SIGKILL) })
	Eventually(t, "the past is served", func(context.Context) error {
		if p.Output = ReadFile(t, log.Name()); strings.Contains(p.Output, "quorate: ") {
			return fmt.Errorf("%w: %s", errHopeless, p.Output)
		}
		return Expect(strings.Contains(p.Output, "Serving revision"), "%s", p.Output)
	})
	return p
}
