package node

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRegistriesOverALimit(t *testing.T) {
	lines := func(n int, format string) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format+"\n", i)
		}
		return text.String()
	}
	endpoints := func(n int) string { return "[" + strings.Repeat(strings.Repeat("a", 100)+",", n) + "]" }
	for want, text := range map[string]string{
		"its aliases make it larger":                                  "mirrors:\n  a: {endpoint: &e " + endpoints(1000) + "}\n" + lines(200, "  r%d: {endpoint: *e}"),
		"more than 20000 fields":                                      "mirrors:\n" + lines(20_001, "  r%d:"),
		"settings for containerd":                                     "mirrors: {'*': {endpoint: " + endpoints(200) + "}}\nconfigs:\n" + lines(1000, "  r%d:"),
		`line 3: mapping key "a" already defined at line 2; keep one`: "mirrors:\n" + strings.Repeat("  a:\n", 100),
	} {
		_, err := parseRegistries([]byte(text))
		require.ErrorContains(t, err, want)
	}
	r, err := parseRegistries([]byte("mirrors:\n  a: &m {endpoint: " + endpoints(3) + "}\n" + lines(1000, "  r%d: *m")))
	require.NoError(t, err)
	require.Len(t, r.hostsFiles(), 1001)
}

func TestFilesThatAreHugeOrNoFiles(t *testing.T) {
	huge, fifo := filepath.Join(t.TempDir(), "huge"), filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, os.WriteFile(huge, nil, 0o600))
	require.NoError(t, os.Truncate(huge, 500<<20))
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))

	_, err := readRegistries(huge)
	require.ErrorContains(t, err, huge+": it is larger than 1 MiB")
	require.ErrorContains(t, (&node{}).importImage(t.Context(), fifo), "it is a pipe")
	require.ErrorContains(t, (&node{}).importImage(t.Context(), "/dev/zero"), "it is a device")
	for _, path := range []string{huge, fifo, "/dev/zero"} {
		require.ErrorContains(t, checkResolvConf(path), "correct --resolv-conf")
	}
	for _, path := range []string{"", os.DevNull, huge + ".missing"} {
		require.NoError(t, checkResolvConf(path))
	}
}

func TestAnArchiveMayNotAskForAnyAmountOfMemory(t *testing.T) {
	// An empty zstd frame with a window of 1 << bits.
	frame := func(bits byte) *bufio.Reader {
		return bufio.NewReader(strings.NewReader("\x28\xb5\x2f\xfd\x00" + string([]byte{(bits - 10) << 3}) + "\x01\x00\x00"))
	}
	archive, err := decompress(frame(27))
	require.NoError(t, err)
	require.NoError(t, archive.Close())
	_, err = decompress(frame(29))
	require.ErrorContains(t, err, "window is larger than 128 MiB")
}
