package etcd

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/datadir"
)

func TestMoveAsideKeepsTheNewestThreeWhateverTheClockSays(t *testing.T) {
	f := Folder{datadir.Dir(t.TempDir())}
	now := time.Now()
	for _, name := range []string{"1", "2", "3", "4", "5"} {
		require.NoError(t, f.SetName(name))
		now = now.Add(-time.Hour)
		_, err := f.MoveAside(now)
		require.NoError(t, err)
		require.NoDirExists(t, f.Etcd())
	}
	files, err := filepath.Glob(filepath.Join(f.DB(), "*", "name"))
	require.NoError(t, err)
	var kept []string
	for _, file := range files {
		name, err := os.ReadFile(file)
		require.NoError(t, err)
		kept = append(kept, string(name))
	}
	require.Equal(t, []string{"3", "4", "5"}, kept)
}
