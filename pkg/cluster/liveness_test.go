package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/membership"
)

func TestCallsEndOnlyAfterASecondOfFailedProbes(t *testing.T) {
	l, now := liveness{}, time.Now()
	probe := func(after time.Duration, health membership.Health) bool {
		now = now.Add(after)
		return l.update(membership.Members{{ID: 1, Health: health}}, now)
	}
	probe(0, membership.Healthy)
	calls := l.of(1)

	require.True(t, probe(time.Hour, membership.Silent), "look again at once")
	require.False(t, probe(confirmTime/2, membership.Silent))
	probe(confirmTime, membership.Leaderless)
	probe(confirmTime, membership.Silent)
	require.NoError(t, calls.Err(), "neither a pause of this server's own nor an election ends them")

	probe(confirmTime, membership.Silent)
	require.Error(t, calls.Err())
	probe(0, membership.Healthy)
	require.NoError(t, l.of(1).Err(), "a member that is back takes calls again")
}
