package payload

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
)

func sum(s string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(s))) }

// embed sets a payload of the given names and contents, and returns its digest.
func embed(t *testing.T, files ...[2]string) string {
	var list string
	for _, file := range files {
		list += sum(file[1]) + "  " + file[0] + "\n"
	}
	var out bytes.Buffer
	stream, err := zstd.NewWriter(&out)
	require.NoError(t, err)
	entries := tar.NewWriter(stream)
	for _, file := range append([][2]string{{sumsName, list}}, files...) {
		require.NoError(t, entries.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1]))}))
		_, err := entries.Write([]byte(file[1]))
		require.NoError(t, err)
	}
	require.NoError(t, entries.Close())
	require.NoError(t, stream.Close())
	Set(out.String(), sum(out.String()))
	t.Cleanup(func() { Set("", "") })
	return embedded.digest
}

func unpack(t *testing.T, dir datadir.Dir) string {
	root, err := Unpack(dir)
	require.NoError(t, err)
	return root
}

func stat(t *testing.T, path string) os.FileInfo {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info
}

func requireContents(t *testing.T, want, path string) {
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func list(t *testing.T, dir datadir.Dir) (names []string) {
	entries, err := os.ReadDir(dir.Path("data"))
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestAbsent(t *testing.T) {
	require.False(t, Available())
	_, err := Unpack(datadir.Dir(t.TempDir()))
	require.ErrorIs(t, err, ErrAbsent)
}

func TestRepairsOnlyWhatIsDamaged(t *testing.T) {
	for name, damage := range map[string]func(string) error{
		"changed":        func(path string) error { return os.WriteFile(path, []byte("junk"), 0o755) },
		"not executable": func(path string) error { return os.Chmod(path, 0o644) },
		"folder gone":    func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := datadir.Dir(t.TempDir())
			digest := embed(t, [2]string{"bin/runc", "runc"}, [2]string{"images/pause.tar", "pause"})
			root := unpack(t, dir)
			require.Equal(t, dir.Path("data", digest), root)
			runc, image := filepath.Join(root, "bin/runc"), filepath.Join(root, "images/pause.tar")
			before := stat(t, image)

			require.NoError(t, damage(runc))
			unpack(t, dir)
			requireContents(t, "runc", runc)
			require.EqualValues(t, 0o755, stat(t, runc).Mode())
			require.True(t, os.SameFile(before, stat(t, image)))
		})
	}
}

func TestKeepsCurrentAndPrevious(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	var digests []string
	for _, version := range []string{"1", "2", "3", "3"} {
		require.NoError(t, os.MkdirAll(dir.Path("data", scratchPrefix+"crashed"), 0o700))
		digests = append(digests, embed(t, [2]string{"bin/runc", version}))
		unpack(t, dir)
		requireContents(t, version, dir.Path("data", "current", "bin", "runc"))
	}
	require.ElementsMatch(t, []string{"current", "previous", digests[1], digests[2]}, list(t, dir))
}

func TestRefusesABadArchive(t *testing.T) {
	for name, set := range map[string]func(*testing.T){
		"wrong digest": func(t *testing.T) {
			embed(t, [2]string{"bin/runc", "runc"})
			Set(embedded.data, sum("another"))
		},
		"name outside the tree": func(t *testing.T) { embed(t, [2]string{"../runc", "runc"}) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := datadir.Dir(t.TempDir())
			set(t)
			_, err := Unpack(dir)
			require.ErrorIs(t, err, errDamaged)
			require.Empty(t, list(t, dir))
		})
	}
}
