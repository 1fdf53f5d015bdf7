package watched

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLoopsWakeTogetherAndNeverLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.Equal(t, time.Second, Beat(time.Second))
		time.Sleep(930 * time.Millisecond)
		for _, period := range []time.Duration{100 * time.Millisecond, 200 * time.Millisecond, time.Second} {
			require.Equal(t, 70*time.Millisecond, Beat(period))
		}
		require.Equal(t, 59070*time.Millisecond, Beat(time.Minute))
		require.Zero(t, Beat(0))
	})
}
