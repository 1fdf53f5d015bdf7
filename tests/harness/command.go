package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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
	argv := slices.Concat(s.Enter, []string{program}, args)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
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
	if exit := new(exec.ExitError); errors.As(err, &exit) && (exit.Exited() || strings.Contains(stderr.String(), LogFailpoint)) {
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
	r, err := s.execute(t.Context(), s.Binary, s.Env, s.args())
	require.NoError(t, err)
	return r
}

// Background starts a program on this server's host, which runs until the test ends or stop is called.
func (s *Server) Background(t testing.TB, program string, args ...string) (stop func()) {
	t.Helper()
	if program == "quorate" {
		program = s.Binary
	}
	log, err := os.CreateTemp(s.home, filepath.Base(program)+"-*.log")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	cmd := s.command(ctx, program, slices.Concat(s.Env, []string{"QUORATE_DATA_DIR=" + s.DataDir}), args)
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	stop = sync.OnceFunc(func() {
		cancel()
		_, _ = cmd.Wait(), log.Close()
	})
	t.Cleanup(stop)
	return stop
}

// Quorate runs a quorate command as an operator would on this server's host,
// asserts that it succeeds, and returns what it printed.
func (s *Server) Quorate(t testing.TB, args ...string) string {
	t.Helper()
	out, err := s.output(t.Context(), s.Binary, []string{"QUORATE_DATA_DIR=" + s.DataDir}, args)
	require.NoError(t, err)
	return out
}

// Try is Quorate for a command that may fail.
func (s *Server) Try(ctx context.Context, args ...string) (Result, error) {
	return s.execute(ctx, s.Binary, append([]string{"QUORATE_DATA_DIR=" + s.DataDir}, s.Env...), args)
}

// Exits returns a Check that a quorate command exits with a code, and prints all these phrases.
func (s *Server) Exits(code int, args []string, phrases ...string) Check {
	return func(ctx context.Context) error {
		r, err := s.Try(ctx, args...)
		ok := r.Code == code
		for _, phrase := range phrases {
			ok = ok && strings.Contains(r.Stdout+r.Stderr, phrase)
		}
		return cmp.Or(err, Expect(ok, "not exit %d with %q, but exit %d:\n%s%s", code, phrases, r.Code, r.Stdout, r.Stderr))
	}
}

// Shell runs a line in bash on this server's host, where quorate is on the PATH
// and finds the server's settings as it would in a config file.
func (s *Server) Shell(ctx context.Context, line string, env ...string) (Result, error) {
	return s.execute(ctx, "bash", append(env,
		"PATH="+filepath.Dir(s.Binary)+":"+os.Getenv("PATH"), "QUORATE_DATA_DIR="+s.DataDir, "QUORATE_CONFIG_FILE="+s.Config,
		"QUORATE_NODE_NAME="+s.Name, "QUORATE_NODE_IP="+s.IP.String(), "QUORATE_DISABLE_AGENT=true",
	), []string{"-c", line})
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

// Build builds another quorate under bin/NAME with scripts/build.sh, given its variables, and returns its path.
func Build(t testing.TB, name string, variables ...string) string {
	t.Helper()
	binary, err := filepath.Abs(filepath.Join("..", "..", "bin", name, "quorate"))
	require.NoError(t, err)
	build(t, "build.sh", append(variables, "PAYLOAD=no", "OUT="+binary)...)
	return binary
}

// NextVersion is that of NextRelease.
const NextVersion = "v0.3.0"

// NextRelease returns a later release's binary, and a folder of the test's own with its archive.
func NextRelease(t testing.TB) (binary, releases string) {
	t.Helper()
	build(t, "next.sh", "VERSION="+NextVersion)
	dir, err := filepath.Abs(filepath.Join("..", "..", "bin", "next"))
	require.NoError(t, err)
	releases = t.TempDir()
	require.NoError(t, os.CopyFS(releases, os.DirFS(filepath.Join(dir, "dist"))))
	return filepath.Join(dir, "quorate"), releases
}

// build runs one of the repository's scripts, unless `make test` has built everything already.
func build(t testing.TB, name string, variables ...string) {
	t.Helper()
	if os.Getenv("QUORATE_PREBUILT") != "" {
		return
	}
	cmd := exec.Command(filepath.Join("..", "..", "scripts", name))
	cmd.Env = append(os.Environ(), variables...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// Tool returns the path of a program that scripts/tools.sh knows, which installs it if it is missing.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.Command(filepath.Join("..", "..", "scripts", "tools.sh"), name).Output()
	require.NoError(t, err, "scripts/tools.sh cannot install %s", name)
	return strings.TrimSpace(string(path))
}
