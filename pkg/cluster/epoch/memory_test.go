package epoch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/model"
)

func TestAServerWithoutAQuorumDoesNotHideItsClusterFromARival(t *testing.T) {
	now := time.Now()
	m := NewMemory(model.Roster{ClusterID: 1, Epoch: 1}, Record{})
	outOfDate := model.Roster{ClusterID: 2, Epoch: 1}
	current := outOfDate
	current.Servers = []model.Server{{Node: "b", URL: "https://b:9345", Cluster: 2}}

	m.Hear(Claim{Peers: current, Serving: true, Now: now}, now)
	m.Hear(Claim{Peers: outOfDate, Now: now}, now)
	rivals, left := m.Weigh(nil, now)
	require.Equal(t, []string{"https://b:9345"}, rivals)
	require.Zero(t, left)

	rivals, _ = m.Weigh(nil, now.Add(callerLifetime+time.Second))
	require.Empty(t, rivals, "a rival that has stopped calling is gone")
}
