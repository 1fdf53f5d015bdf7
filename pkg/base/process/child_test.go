package process

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/require"
)

const (
	stuckAfter = 30 * time.Second
	poll       = 5 * time.Millisecond
)

// TestMain lets the test binary play other parts, picked by argv[0] as in quorate.
func TestMain(m *testing.M) {
	switch os.Args[0] {
	case "echo-args":
		fmt.Println(os.Args)
	case "server":
		child := shell("echo $$; exec sleep 600")
		child.Output = os.Stdout
		child.Run(context.Background())
	default:
		os.Exit(m.Run())
	}
}

func shell(script string) Child {
	return Child{Name: "script", Path: "sh", Args: []string{"-c", script}, Grace: time.Hour}
}

// running is a Child under Run, with its output so far.
type running struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}

	mu     sync.Mutex
	output strings.Builder
}

func start(t *testing.T, child Child) *running {
	ctx, cancel := context.WithCancel(context.Background())
	r := &running{t: t, cancel: cancel, done: make(chan struct{})}
	child.Output = r
	go func() {
		defer close(r.done)
		child.Run(ctx)
	}()
	t.Cleanup(r.stop)
	return r
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.Write(p)
}

// line waits for the output's line i, counted from zero.
func (r *running) line(i int) string {
	var lines []string
	require.Eventually(r.t, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		lines = strings.Split(r.output.String(), "\n")
		return len(lines) > i+1
	}, stuckAfter, poll)
	return lines[i]
}

func (r *running) stop() {
	r.cancel()
	select {
	case <-r.done:
	case <-time.After(stuckAfter):
		r.t.Fatal("Run did not return")
	}
}

func parsePID(t *testing.T, line string) int {
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	require.NoError(t, err)
	return pid
}

// alive counts a zombie as dead, since nobody may be there to reap an orphan.
func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestRunsThisBinaryUnderTheChildsName(t *testing.T) {
	r := start(t, Child{Name: "echo-args", Args: []string{"--a", "b"}})
	require.Equal(t, "[echo-args --a b]", r.line(0))
}

func TestRestartsAndLogsEachExitOnce(t *testing.T) {
	hook := test.NewGlobal()
	r := start(t, shell("echo up >&2; exit 3"))
	r.line(2)
	entries := hook.AllEntries()
	require.Equal(t, "script exited (exit status 3); starting it again in 250ms", entries[0].Message)
	require.Equal(t, "script exited (exit status 3); starting it again in 500ms", entries[1].Message)
}

func TestRetriesAProgramThatCannotStart(t *testing.T) {
	hook := test.NewGlobal()
	child := shell("echo up")
	child.Path = filepath.Join(t.TempDir(), "late")
	r := start(t, child)
	require.Eventually(t, func() bool { return hook.LastEntry() != nil }, stuckAfter, poll)
	require.Contains(t, hook.LastEntry().Message, "script could not start")

	require.NoError(t, os.Symlink("/bin/sh", child.Path))
	require.Equal(t, "up", r.line(0))
}

func TestStopsWithSIGTERM(t *testing.T) {
	r := start(t, shell(`trap 'echo drained; exit' TERM; echo $$; while :; do sleep 0.05; done`))
	pid := parsePID(t, r.line(0))
	r.stop()
	require.False(t, alive(pid))
	require.Equal(t, "drained", r.line(1))
}

func TestKillsAfterGrace(t *testing.T) {
	child := shell(`trap '' TERM; echo $$; exec sleep 600`)
	child.Grace = 100 * time.Millisecond
	r := start(t, child)
	pid := parsePID(t, r.line(0))
	asked := time.Now()
	r.stop()
	require.False(t, alive(pid))
	require.GreaterOrEqual(t, time.Since(asked), child.Grace)
}

func TestGrandchildNeitherBlocksRunNorDies(t *testing.T) {
	r := start(t, shell(`sleep 600 & echo $!; wait`))
	grandchild := parsePID(t, r.line(0))
	t.Cleanup(func() { _ = syscall.Kill(grandchild, syscall.SIGKILL) })
	r.stop()
	require.True(t, alive(grandchild))
}

func TestHasItsOwnProcessGroup(t *testing.T) {
	pid := parsePID(t, start(t, shell("echo $$; exec sleep 600")).line(0))
	group, err := syscall.Getpgid(pid)
	require.NoError(t, err)
	require.Equal(t, pid, group)
}

func TestInheritsNoSecrets(t *testing.T) {
	for _, name := range []string{"QUORATE_TOKEN", "K3S_TOKEN", "AWS_SECRET_ACCESS_KEY", "NOTIFY_SOCKET"} {
		t.Setenv(name, "secret")
	}
	t.Setenv("PLAIN", "kept")
	child := shell(`echo "[$QUORATE_TOKEN$K3S_TOKEN$AWS_SECRET_ACCESS_KEY$NOTIFY_SOCKET] $PLAIN $EXTRA"`)
	child.Env = []string{"EXTRA=added"}
	require.Equal(t, "[] kept added", start(t, child).line(0))
}

func TestDiesWithAKilledServer(t *testing.T) {
	server := exec.CommandContext(t.Context(), self)
	server.Args[0] = "server"
	stdout, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	pid := parsePID(t, line)
	require.True(t, alive(pid))

	require.NoError(t, server.Process.Kill())
	require.ErrorContains(t, server.Wait(), "killed")
	require.Eventually(t, func() bool { return !alive(pid) }, stuckAfter, poll)
}

func TestBackoffGrowsToItsCapAndResetsAfterAStableRun(t *testing.T) {
	var b backoff
	require.Equal(t, firstDelay, b.next(0))
	require.Equal(t, 2*firstDelay, b.next(0))
	for range 100 {
		b.next(0)
	}
	require.Equal(t, maxDelay, b.next(StableRun-time.Second))
	require.Equal(t, firstDelay, b.next(StableRun))
}

func TestAChildThatItsAttendantEndsIsReplacedAndOneThatExitsIsCounted(t *testing.T) {
	child := shell(`read -r order <&3; echo "$order" >&3; [ "$order" = stay ] && exec sleep 600`)
	orders, answers, events := make(chan string, 2), make(chan string, 2), make(chan EventKind, 10)
	orders <- "stay"
	orders <- "exit"
	child.Notify = func(e Event) { events <- e.Kind }
	child.Attend = func(ctx context.Context, conn net.Conn, _ func()) {
		if len(orders) > 0 {
			_, _ = fmt.Fprintln(conn, <-orders)
			answer, _ := bufio.NewReader(conn).ReadString('\n')
			if answers <- answer; answer == "stay\n" {
				return
			}
		}
		<-ctx.Done()
	}
	r := start(t, child)
	require.Eventually(t, func() bool { return len(events) == 4 }, stuckAfter, poll)
	r.stop()
	require.Equal(t, []string{"stay\n", "exit\n"}, []string{<-answers, <-answers})
	for _, want := range []EventKind{Started, Started, Exited, Started, Stopped} {
		require.Equal(t, want, <-events)
	}
}
