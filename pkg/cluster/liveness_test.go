package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

func TestCallsEndOnlyAfterASecondOfFailedProbes(t *testing.T) {
	l, now := liveness{}, time.Now()
	probe := func(after time.Duration, health quorum.Health) bool {
		now = now.Add(after)
		return l.update(quorum.Members{{ID: 1, Health: health}}, now)
	}
	probe(0, quorum.Healthy)
	calls := l.of(1)

	require.True(t, probe(time.Hour, quorum.Silent), "look again at once")
	require.False(t, probe(confirmTime/2, quorum.Silent))
	probe(confirmTime, quorum.Leaderless)
	probe(confirmTime, quorum.Silent)
	require.NoError(t, calls.Err(), "neither a pause of this server's own nor an election ends them")

	probe(confirmTime, quorum.Silent)
	require.Error(t, calls.Err())
	probe(0, quorum.Healthy)
	require.NoError(t, l.of(1).Err(), "a member that is back takes calls again")
}
