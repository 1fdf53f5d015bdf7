package trash

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
)

const fileSize = 64 << 10

// deleted makes a volume for each name, outside the data dir, and deletes them in that order.
func deleted(t *testing.T, volumes ...string) (bin Trash, root string) {
	bin, root = Of(datadir.Dir(t.TempDir())), t.TempDir()
	for _, volume := range volumes {
		require.NoError(t, datadir.WriteFile(filepath.Join(root, "shop", volume, "file"), make([]byte, fileSize), 0o600))
		require.NoError(t, bin.Put(t.Context(), root, "shop/"+volume, volume, "shop/claim"))
	}
	return bin, root
}

func volumesIn(bin Trash) (volumes []string) {
	for _, e := range bin.List() {
		volumes = append(volumes, e.Volume)
	}
	return volumes
}

func TestAFolderComesBackAndEachStepCanBeRepeated(t *testing.T) {
	bin, root := deleted(t, "a")
	require.NoError(t, bin.Put(t.Context(), root, "shop/a", "a", "shop/claim"))
	require.NoDirExists(t, root+"/shop/a")
	require.Equal(t, []string{"a"}, volumesIn(bin))
	require.GreaterOrEqual(t, bin.List()[0].Size, int64(fileSize))
	info, err := os.Stat(filepath.Join(root, name))
	require.NoError(t, err)
	require.EqualValues(t, 0o700, info.Mode().Perm())

	require.NoError(t, os.Mkdir(root+"/shop/a", 0o755), "as the kubelet does for a hostPath")
	for range 2 {
		require.NoError(t, bin.Restore(root, "shop/a", "a"))
		require.FileExists(t, root+"/shop/a/file")
	}
	require.Empty(t, bin.List())
	require.ErrorIs(t, bin.Restore(root, "shop/b", "b"), ErrGone)
}

func TestNothingIsOverwritten(t *testing.T) {
	bin, root := deleted(t, "folder", "file")
	for volume, obstacle := range map[string]string{"folder": "/shop/folder/newer", "file": "/shop/file"} {
		require.NoError(t, datadir.WriteFile(root+obstacle, nil, 0o600))
		require.ErrorContains(t, bin.Restore(root, "shop/"+volume, volume), "is in the way")
		require.FileExists(t, root+obstacle)
	}
	require.Len(t, bin.List(), 2)
}

func TestFoldersAreKeptForAWeek(t *testing.T) {
	bin, root := deleted(t, "a")
	require.NoError(t, bin.Expire(time.Now().Add(7*24*time.Hour-time.Minute)))
	require.Len(t, bin.List(), 1)
	require.NoError(t, bin.Expire(time.Now().Add(7*24*time.Hour+time.Minute)))
	left, err := os.ReadDir(filepath.Join(root, name))
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestTheOldestMakeRoomAndOnlyOnTheirDisk(t *testing.T) {
	bin, root := deleted(t, "c", "b", "a")
	bin.MakeRoom("/proc", func() int64 { return 1 << 40 })
	bin.MakeRoom(root, func() int64 { return 0 })
	require.Equal(t, []string{"c", "b", "a"}, volumesIn(bin))
	lack := bin.List()[0].Size + 1
	bin.MakeRoom(root, func() int64 { return lack })
	require.Equal(t, []string{"a"}, volumesIn(bin))
}

func TestAFolderThatIsHalfErasedNeverComesBack(t *testing.T) {
	bin, root := deleted(t, "a", "later")
	a, later := bin.List()[0], bin.List()[1]
	require.NoError(t, os.Remove(a.path(entryFile)), "the first step of erasing")
	require.NoError(t, datadir.WriteJSON(later.path(entryFile), stored{format + 1, later}))
	require.ErrorIs(t, bin.Restore(root, "shop/a", "a"), ErrGone)
	require.NoError(t, bin.Expire(time.Now().Add(2*Retention)))
	require.NoDirExists(t, a.path())
	require.DirExists(t, later.path(filesFolder), "a later release's entry is left alone")
}

func TestARestoreAndAPurgeAtOnceLeaveAllOrNothing(t *testing.T) {
	for range 20 {
		bin, root := deleted(t, "a")
		id, purged := bin.List()[0].ID, make(chan error)
		go func() { purged <- bin.Purge(id) }()
		err := bin.Restore(root, "shop/a", "a")
		require.NoError(t, <-purged)
		if err == nil {
			require.FileExists(t, root+"/shop/a/file")
		} else {
			require.ErrorIs(t, err, ErrGone)
			require.NoDirExists(t, root+"/shop/a")
		}
	}
}
