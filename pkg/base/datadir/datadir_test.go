package datadir

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestClaim(t *testing.T) {
	dir := Dir(filepath.Join(t.TempDir(), "data"))
	first, err := Open(dir)
	require.NoError(t, err)
	require.NoDirExists(t, string(dir), "Open must write nothing")
	require.NoError(t, first.Create())

	_, err = Open(dir)
	require.ErrorContains(t, err, "locked")

	first.Close()
	second, err := Open(dir)
	require.NoError(t, err)
	require.Equal(t, first.ID, second.ID)
	second.Close()

	require.NoError(t, WriteJSON(dir.Marker(), marker{Format: Format + 1}))
	_, err = Open(dir)
	require.ErrorContains(t, err, "run the release that wrote it")
}

func TestOpenTellsPreparedFoldersFromForeignOnes(t *testing.T) {
	for file, ours := range map[string]bool{
		"lost+found/x": true, "server/manifests/app.yaml": true, "agent/images/a.tar": true, "config.yaml": true, ".keep": true,
		"server/token": false, "server/db/state.db": false, "member/snap/db": false, "notes.txt": false,
	} {
		dir := Dir(t.TempDir())
		require.NoError(t, WriteFile(dir.Path(file), nil, 0o600))
		claim, err := Open(dir)
		if !ours {
			require.ErrorContains(t, err, file)
			continue
		}
		require.NoError(t, err, file)
		claim.Close()
	}
}

func TestFailedWriteLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	require.NoError(t, WriteFile(path, []byte("old"), 0o600))
	full := errors.New("disk full")
	require.ErrorIs(t, WriteStream(path, 0o600, func(w io.Writer) error {
		_, _ = w.Write([]byte("half"))
		return full
	}), full)

	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "old", string(data))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 1, "the temporary file must go")
}
