package reserve

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
)

const mib = 1 << 20

func TestReserveFitsSmallDisksAndLargeOnes(t *testing.T) {
	require.EqualValues(t, 138*mib, Disk{Size: 512 * mib, Database: 10 * mib}.Reserve())
	require.EqualValues(t, 3072*mib, Disk{Size: 1 << 40, Database: 2048 * mib}.Reserve())
	small := Disk{Size: 512 * mib, Free: 140 * mib, Database: 10 * mib}
	require.NoError(t, small.check("dir", 2*mib))
	require.ErrorIs(t, small.check("dir", 2*mib+1), ErrNoRoom)
	require.Zero(t, Disk{}.Lacks(1<<40), "etcd does not use it")
}

func TestLinksAreFollowed(t *testing.T) {
	dir, elsewhere := datadir.Dir(t.TempDir()), t.TempDir()
	folder := filepath.Join(dir.DB(), "snapshots")
	require.Zero(t, Measure(dir, folder), "there is no member")

	require.NoError(t, datadir.WriteFile(filepath.Join(elsewhere, "member", "snap", "db"), make([]byte, 4096), 0o600))
	require.NoError(t, os.MkdirAll(dir.DB(), 0o700))
	require.NoError(t, os.Symlink(elsewhere, dir.Etcd()))
	require.NotZero(t, Measure(dir, folder).Size, "a folder that has yet to be made")

	require.NoError(t, os.Symlink("/proc", folder))
	require.Zero(t, Measure(dir, folder), "another file system")
}

func TestRoomIsBorrowedUntilTheLastLoanEnds(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	require.NoError(t, os.MkdirAll(dir.DB(), 0o700))
	require.False(t, Borrowed(dir))
	first, second := Borrow(dir), Borrow(dir)
	first()
	require.True(t, Borrowed(dir))
	second()
	require.False(t, Borrowed(dir))
}
