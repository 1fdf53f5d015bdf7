package reserve

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
)

// Otherwise `quorate history recover` could push the very volume that it is to bring back out of the trash.
func TestScratchFilesDoNotCountAgainstVolumes(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	require.NoError(t, os.MkdirAll(dir.DB(), 0o700))
	d := Disk{Size: 8 << 30, Free: 1 << 30, Database: 100 * mib}
	require.Equal(t, d.Room(), d.roomIn(dir))
	defer Borrow(dir)()
	using := d
	using.Free -= ReplayCopies * d.Database
	require.LessOrEqual(t, using.roomIn(dir).Wants(), d.Room().Wants())
}
