package serverapi

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestThrottle(t *testing.T) {
	th, now := newThrottle(), time.Now()
	allowed := func(remote string, at time.Time) bool {
		_, ok := th.charge(remote, at)
		return ok
	}
	for range 100 {
		refund, ok := th.charge("127.0.0.2:1", now)
		require.True(t, ok, "right tokens cost nothing")
		refund()
	}
	for range guessBurst {
		require.True(t, allowed("127.0.0.2:1", now))
	}
	require.False(t, allowed("127.0.0.2:2", now), "another port is the same caller")
	require.True(t, allowed("127.0.0.3:1", now))
	require.True(t, allowed("127.0.0.2:1", now.Add(guessInterval)))
	require.False(t, allowed("127.0.0.2:1", now.Add(guessInterval)))
}
