package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// findBinary finds the program under test.
func findBinary(t testing.TB) string {
	t.Helper()
	path := os.Getenv("QUORATE_BIN")
	if path == "" {
		root, err := os.Getwd()
		require.NoError(t, err)
		for ; root != "/"; root = filepath.Dir(root) {
			if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
				break
			}
		}
		path = filepath.Join(root, "bin", "quorate")
	}
	path, err := filepath.Abs(path)
	require.NoError(t, err)
	if _, err := exec.LookPath(path); err != nil {
		t.Fatalf("no quorate binary to test (%v); run `make build`, or set QUORATE_BIN", err)
	}
	return path
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// command prepares a program that inherits none of the developer's settings.
func (s *Server) command(ctx context.Context, program string, env, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = s.home
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.home}, env...)
	// A test that times out or is interrupted runs no cleanups.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second
	return cmd
}

// execute runs a program to its end. A non-zero exit is a result, not an error.
func (s *Server) execute(ctx context.Context, program string, env, args []string) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, Deadline)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := s.command(ctx, program, env, args)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if exit := new(exec.ExitError); errors.As(err, &exit) && exit.Exited() {
		err = nil
	}
	if err != nil {
		return Result{}, fmt.Errorf("%s %q: %w\n%s", program, args, errors.Join(err, ctx.Err()), stderr.String())
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}, nil
}

// output runs a program that should succeed, and returns what it printed.
func (s *Server) output(ctx context.Context, program string, env, args []string) (string, error) {
	r, err := s.execute(ctx, program, env, args)
	if err != nil {
		return "", err
	}
	return r.Stdout, Expect(r.Code == 0, "%s %q exited with %d: %s", program, args, r.Code, r.Stderr)
}

// RunToExit runs the server in the foreground, for a start that should be refused.
func (s *Server) RunToExit(t testing.TB) Result {
	t.Helper()
	r, err := s.execute(t.Context(), s.cluster.binary, s.Env, s.args())
	require.NoError(t, err)
	return r
}

// Quorate runs a quorate command as an operator would on this server's host,
// asserts that it succeeds, and returns what it printed.
func (s *Server) Quorate(t testing.TB, args ...string) string {
	t.Helper()
	out, err := s.output(t.Context(), s.cluster.binary, []string{"QUORATE_DATA_DIR=" + s.DataDir}, args)
	require.NoError(t, err)
	return out
}

// Etcdctl runs the stock etcdctl from PATH against this server, and returns what it printed.
func (s *Server) Etcdctl(ctx context.Context, args ...string) (string, error) {
	program, err := exec.LookPath("etcdctl")
	if err != nil {
		return "", fmt.Errorf("%w: %w; install the package etcd-client", errHopeless, err)
	}
	return s.output(ctx, program, []string{"ETCDCTL_API=3"}, slices.Concat([]string{
		"--endpoints=" + s.URL(EtcdPort), "--cacert=" + s.Path(FileEtcdCA),
		"--cert=" + s.Path(FileEtcdCert), "--key=" + s.Path(FileEtcdKey),
	}, args))
}
