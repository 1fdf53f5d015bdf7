package etcd

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
)

// eachLayout runs a test on a plain member's folder, and on one that is a link to another disk.
func eachLayout(t *testing.T, test func(t *testing.T, f Folder)) {
	t.Run("plain", func(t *testing.T) { test(t, Folder{datadir.Dir(t.TempDir())}) })
	t.Run("link", func(t *testing.T) {
		f, disk := Folder{datadir.Dir(t.TempDir())}, t.TempDir()
		require.NoError(t, os.MkdirAll(f.DB(), 0o700))
		require.NoError(t, os.Symlink(disk, f.Etcd()))
		test(t, f)
		entries, err := os.ReadDir(f.DB())
		require.NoError(t, err)
		require.Len(t, entries, 1, "data has left its disk")
		require.Equal(t, os.ModeSymlink, entries[0].Type())
	})
}

func moveAside(t *testing.T, f Folder, now time.Time, name string, marks ...string) {
	t.Helper()
	require.NoError(t, f.SetName(name))
	require.NoError(t, os.Mkdir(f.file(memberDir), 0o700))
	for _, mark := range marks {
		require.NoError(t, f.mark(mark))
	}
	_, err := f.MoveAside(now)
	require.NoError(t, err)
	for _, name := range append([]string{memberDir}, labels...) {
		require.False(t, datadir.Exists(f.file(name)), name)
	}
}

func namesAside(t *testing.T, f Folder) (names []string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(f.Workspace(), asidePrefix+"*", nameFile))
	require.NoError(t, err)
	for _, file := range files {
		name, err := os.ReadFile(file)
		require.NoError(t, err)
		names = append(names, string(name))
	}
	return names
}

func TestMoveAsideKeepsTheNewestThreeWhateverTheClockSays(t *testing.T) {
	eachLayout(t, func(t *testing.T, f Folder) {
		for i := 1; i <= 5; i++ {
			moveAside(t, f, time.Now().Add(-time.Duration(i)*time.Hour), fmt.Sprint(i))
		}
		require.Equal(t, []string{"3", "4", "5"}, namesAside(t, f))
	})
}

func TestFailedJoinsNeverPushOutAVoter(t *testing.T) {
	eachLayout(t, func(t *testing.T, f Folder) {
		moveAside(t, f, time.Now(), "voter", tombstoneMark)
		for i := range 5 {
			moveAside(t, f, time.Now(), fmt.Sprint("learner ", i), unservedMark)
		}
		moveAside(t, f, time.Now(), "restored, and never started", unservedMark, supersededMark)
		require.Equal(t, []string{"voter", "restored, and never started"}, namesAside(t, f))
	})
}

func TestDataFromBeforeARestoreStaysForAWeek(t *testing.T) {
	eachLayout(t, func(t *testing.T, f Folder) {
		now := time.Now()
		for _, name := range []string{"1", "2", "3", "4", "5"} {
			moveAside(t, f, now, name, supersededMark)
		}
		require.Len(t, namesAside(t, f), 5)
		for _, name := range []string{"a", "b", "c", "d"} {
			moveAside(t, f, now.Add(8*24*time.Hour), name)
		}
		require.Equal(t, []string{"3", "4", "5", "b", "c", "d"}, namesAside(t, f))
	})
}

func TestUnstageFinishesWhatACrashLeft(t *testing.T) {
	for name, crash := range map[string]func(Folder) error{
		"before any step": func(Folder) error { return nil },
		"after the old data has moved": func(f Folder) error {
			_, err := f.MoveAside(time.Now())
			return err
		},
		"after the new data has arrived": func(f Folder) error {
			_, err := f.replaceWith(f.staged(1))
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachLayout(t, func(t *testing.T, f Folder) {
				for dir, name := range map[string]string{f.Etcd(): "old", f.staged(1): "new", f.staged(2): "abandoned"} {
					require.NoError(t, datadir.WriteFile(filepath.Join(dir, nameFile), []byte(name), 0o600))
					require.NoError(t, datadir.WriteFile(filepath.Join(dir, memberDir, name), nil, 0o600))
				}
				require.NoError(t, f.MarkRemoved())
				require.NoError(t, crash(f))
				_, err := f.Unstage(1)
				require.NoError(t, err)

				require.FileExists(t, f.file(memberDir, "new"))
				got, err := f.Name()
				require.NoError(t, err)
				require.Equal(t, "new", got)
				require.False(t, f.HasTombstone())
				require.Equal(t, []string{"old"}, namesAside(t, f))
				require.NoDirExists(t, f.staged(1))
				require.NoDirExists(t, f.staged(2))
			})
		})
	}
}
