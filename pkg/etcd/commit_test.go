package etcd

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The member would otherwise hold every call, and its own stop, for good.
func TestACommitThatFailsEndsTheProcess(t *testing.T) {
	const inChild = "TEST_FAILED_COMMIT"
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
		child.Env = append(os.Environ(), inChild+"=yes", "TMPDIR="+t.TempDir())
		output, err := child.CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), "panic: "+failedCommit)
		return
	}
	r := newRig(t)
	m := r.start(r.options("a"))
	readOnly, err := os.Open(os.DevNull)
	require.NoError(t, err)
	open, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, link := range open {
		if target, _ := os.Readlink(link); target == m.folder.file(memberDir, "snap", "db") {
			fd, _ := strconv.Atoi(filepath.Base(link))
			require.NoError(t, unix.Dup3(int(readOnly.Fd()), fd, 0))
		}
	}
	m.gate.wrote.Store(true)
	<-m.Stopped()
}
