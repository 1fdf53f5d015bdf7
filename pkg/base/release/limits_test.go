package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestASourceWithAPipeIsRefused(t *testing.T) {
	source := t.TempDir()
	archive := filepath.Join(source, "quorate-v0.3.0-linux-"+runtime.GOARCH+".tar.gz")
	sums := filepath.Join(source, "sha256sum-"+runtime.GOARCH+".txt")
	for _, path := range []string{archive, sums} {
		require.NoError(t, syscall.Mkfifo(path, 0o600))
		_, err := fetch(t.Context(), Source(source), "v0.3.0", "", t.TempDir())
		require.ErrorContains(t, err, path+": it is a pipe")
		require.NoError(t, errors.Join(os.Remove(path), os.WriteFile(path, nil, 0o600)))
	}
}

func TestAHugeManifestIsRefused(t *testing.T) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	contents := fstest.MapFS{"manifest.json": {Data: make([]byte, 2<<20)}}
	require.NoError(t, errors.Join(files.AddFS(contents), files.Close(), zipped.Close()))
	_, err := unpack(&archive, t.TempDir())
	require.ErrorContains(t, err, "manifest.json is larger than 1 MiB")
}
