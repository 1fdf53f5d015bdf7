package impair

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/watched"
)

func TestOnlyASuspectDiskIsWrittenTo(t *testing.T) {
	for _, suspect := range []bool{false, true} {
		var found watched.Value[Disk]
		timed, stop := found.Changed(), make(chan struct{})
		require.NoError(t, WatchDisk(t.TempDir(), &found, func() bool { close(stop); return suspect }, stop))
		require.Equal(t, suspect, watched.Closed(timed))
	}
}

func TestEtcdsOwnFlushesRaiseSuspicion(t *testing.T) {
	require.False(t, SlowOnAverage(0, 0))
	require.False(t, SlowOnAverage(200, time.Second))
	require.True(t, SlowOnAverage(2, time.Second))
}
