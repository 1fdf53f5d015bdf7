//go:build vm

package vm

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/tests/harness"
)

// patience replaces the harness's deadline, as emulation is ten to twenty times slower.
const stuckAfter = 20 * time.Minute

// await is harness.Eventually at a machine's pace. A login or a `kubectl exec` costs the machine
// seconds, so asking without a pause would starve what is being waited for.
func await(t *testing.T, what string, check harness.Check) {
	t.Helper()
	var saw error
	_ = wait.PollUntilContextTimeout(t.Context(), 5*time.Second, stuckAfter, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		saw = check(ctx)
		return saw == nil, nil
	})
	require.NoError(t, saw, "waited until %s", what)
}

func exists(path string) harness.Check {
	return func(context.Context) error {
		_, err := os.Stat(path)
		return err
	}
}

// stream runs a shell script as root. Each call logs in anew, as no connection outlives a power cut.
func (m *machine) stream(ctx context.Context, script string, stdin io.Reader, stdout io.Writer) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.Addr(22))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// The test made both the machine and the network.
	login, channels, requests, err := ssh.NewClientConn(conn, m.Name, &ssh.ClientConfig{
		User: "root", HostKeyAlgorithms: []string{ssh.KeyAlgoED25519}, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
	})
	if err != nil {
		return err
	}
	session, err := ssh.NewClient(login, channels, requests).NewSession()
	if err != nil {
		return err
	}
	var stderr strings.Builder
	session.Stdin, session.Stdout, session.Stderr = stdin, stdout, &stderr
	if err := session.Run("set -e; PATH=/usr/local/bin:/usr/sbin:/usr/bin\n" + script); err != nil {
		return fmt.Errorf("on %s: %s: %w\n%s", m.Name, script, err, &stderr)
	}
	return nil
}

// feed runs a script that must succeed, and returns what it printed.
func (m *machine) feed(t *testing.T, script, stdin string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), stuckAfter)
	defer cancel()
	var stdout strings.Builder
	err := m.stream(ctx, script, strings.NewReader(stdin), &stdout)
	require.NoError(t, err, "%s", &stdout)
	return strings.TrimSpace(stdout.String())
}

// run is feed without input.
func (m *machine) run(t *testing.T, script string) string {
	t.Helper()
	return m.feed(t, script, "")
}

// await repeats a script until it succeeds.
func (m *machine) await(t *testing.T, script string) {
	t.Helper()
	await(t, "a script succeeds", func(ctx context.Context) error { return m.stream(ctx, script, nil, nil) })
}

// keepJournal leaves the machine's journal among the logs that the harness keeps.
func (m *machine) keepJournal(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	var journal strings.Builder
	if err := m.stream(ctx, "journalctl --no-pager", nil, &journal); err != nil {
		t.Log(err)
	}
	harness.WriteFile(t, filepath.Join(m.folder, "journal.log"), journal.String())
}
