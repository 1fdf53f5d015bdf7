package limited

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func newFIFO(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	return path
}

func TestReadFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	require.NoError(t, os.WriteFile(path, make([]byte, KiB), 0o600))
	data, err := ReadFile(path, KiB)
	require.NoError(t, err)
	require.Len(t, data, int(KiB))
	data, err = ReadFile(os.DevNull, KiB)
	require.NoError(t, err)
	require.Empty(t, data)
	_, err = ReadFile(path+".missing", KiB)
	require.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, os.Truncate(path, int64(KiB)+1))
	for path, want := range map[string]string{
		path: "larger than 1 KiB", "/proc/self/smaps": "larger than 1 KiB",
		dir: "a directory", newFIFO(t): "a pipe", "/dev/zero": "a device",
	} {
		_, err := ReadFile(path, KiB)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, path)
	}
}

func TestAPipeCanBeReadTwice(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	_, err = w.WriteString("text")
	require.NoError(t, err)
	require.NoError(t, w.Close())
	fifo := newFIFO(t)
	go func() { _ = os.WriteFile(fifo, []byte("text"), 0) }() // whose open waits for the reader's
	for _, path := range []string{fmt.Sprint("/dev/fd/", r.Fd()), fifo} {
		for range 2 {
			data, err := ReadFileOrPipe(path, KiB)
			require.NoError(t, err)
			require.Equal(t, "text", string(data))
		}
	}
}

func TestPipesThatNeverEnd(t *testing.T) {
	_, err := ReadFileOrPipe("/dev/zero", KiB)
	require.ErrorContains(t, err, "larger than 1 KiB")

	fifo := newFIFO(t)
	_, err = readPipe(fifo, KiB, time.Millisecond, time.Hour)
	require.ErrorContains(t, err, "nothing writes to")

	writer, err := os.OpenFile(fifo, os.O_RDWR, 0)
	require.NoError(t, err)
	defer writer.Close()
	_, err = readPipe(fifo, KiB, time.Millisecond, time.Millisecond)
	require.ErrorContains(t, err, "has not ended")
}

func TestMeasureYAML(t *testing.T) {
	measure := func(text string) (Extent, error) {
		var document yaml.Node
		require.NoError(t, yaml.Unmarshal([]byte(text), &document))
		return MeasureYAML(&document, MiB)
	}
	aliased, err := measure("a: &x {k: [one, two]}\nb: *x\n")
	require.NoError(t, err)
	plain, err := measure("a: {k: [one, two]}\nb: {k: [one, two]}\n")
	require.NoError(t, err)
	require.Equal(t, Extent{Size: 30, Values: 8, depth: 4}, plain)
	require.Equal(t, Extent{Size: 30, Values: 8, AliasedSize: 12, AliasedValues: 3, depth: 4}, aliased)

	doubling := "- &a0 []\n"
	for i := range 100 {
		doubling += fmt.Sprintf("- &a%d [*a%d, *a%[2]d]\n", i+1, i)
	}
	nest := func(inner string) string { return strings.Repeat("[", 300) + inner + strings.Repeat("]", 300) }
	for text, want := range map[string]string{
		"- &a " + strings.Repeat("x", 1000) + strings.Repeat("\n- *a", 2000): "aliases make it larger than 1 MiB",
		doubling:                                 "aliases make it larger than 1 MiB",
		"a: &a [*a]":                             "line 1: an alias is inside its own anchor",
		nest(nest("")):                           "more than 500 levels",
		"- &a " + nest("") + "\n- " + nest("*a"): "line 2: it is nested",
	} {
		_, err := measure(text)
		require.ErrorContains(t, err, want)
	}
}
