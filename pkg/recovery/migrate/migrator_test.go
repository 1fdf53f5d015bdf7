package migrate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFolderLeavesOutAHugeFile(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"huge", "small"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("a"), 0o600))
	}
	require.NoError(t, os.Truncate(filepath.Join(dir, "huge"), 129<<20))
	var state strings.Builder
	require.NoError(t, Folder("manifests", dir).Migrate(t.Context(), &state))
	require.Less(t, state.Len(), 100)
	require.JSONEq(t, `{"small": "YQ=="}`, state.String())
}
