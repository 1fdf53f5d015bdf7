package etcd

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
)

// It must not run in parallel, as the limit is the whole process's.
func TestTooManyOpenFilesIsNotCorruption(t *testing.T) {
	folder := Folder{Dir: datadir.Dir(t.TempDir())}
	_, err := folder.VerifyHere()
	require.ErrorIs(t, err, ErrCorrupt, "it has no log")

	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	_, err = folder.VerifyHere()
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.ErrorIs(t, err, syscall.EMFILE)
	require.NotErrorIs(t, err, ErrCorrupt)
}

func TestWhichCrashesBlameTheData(t *testing.T) {
	const inBolt = "\n\ngoroutine 1 [running]:\ngo.etcd.io/bbolt.(*Tx).check(...)\n"
	for output, want := range map[string]bool{
		"quorate: corrupt: the log: walpb: crc mismatch\n":                       true,
		"panic: assertion failed: Page expected to be: 4" + inBolt:               true,
		"unexpected fault address 0x7f00\nfatal error: fault" + inBolt:           true,
		"fatal error: runtime: out of memory" + inBolt:                           false,
		"fatal error: runtime: cannot allocate memory" + inBolt:                  false,
		"runtime: failed to create new OS thread (have 2 already)" + inBolt:      false,
		"SIGQUIT: quit\nPC=0x48e3a1" + inBolt:                                    false,
		"fatal error: failed to reserve page summary memory\n\nruntime stack:\n": false,
		"runtime: epollcreate failed with 24\nfatal error: netpollinit" + inBolt: false,
	} {
		require.Equal(t, want, blamesData(output), output)
	}
}
