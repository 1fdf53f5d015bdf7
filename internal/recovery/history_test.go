package recovery

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/internal/epoch"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
)

func clusterAt(id membership.ID, epoch uint64, urls ...string) serverapi.Standing {
	s := serverapi.Standing{ClusterID: id, Epoch: epoch}
	for _, url := range urls {
		s.Servers = append(s.Servers, serverapi.Server{Node: url, URL: url, Cluster: id})
	}
	return s
}

func TestHistoryGoesBeyondEveryEpochAndNamesEveryServer(t *testing.T) {
	remembered := memories{{peers: clusterAt(2, 1, "a"), epochs: epoch.Record{
		Reset: epoch.Reset{Former: []string{"former"}}, Rivals: []epoch.Rival{{Cluster: 3, Epoch: 1, URLs: []string{"rival"}}},
	}}}
	stored := []serverapi.Standing{clusterAt(1, 0, "a", "b")}

	restore := newHistory(remembered, stored, false)
	require.Equal(t, []string{"a", "b", "rival", "former"}, restore.urls)
	require.Empty(t, restore.overruled)

	reset := newHistory(remembered, stored, true)
	require.Equal(t, []membership.ID{3}, reset.overruled)
	require.NotContains(t, reset.urls, "rival")

	checked, err := restore.check(survey{standings: []serverapi.Standing{clusterAt(9, 5, "new")}})
	require.NoError(t, err)
	require.EqualValues(t, 5, checked.last.Epoch)
	require.Contains(t, checked.urls, "new")
}

func TestHistoryRefusesToReplaceWhatMayBeServing(t *testing.T) {
	past := newHistory(memories{{peers: clusterAt(1, 0, "a")}}, nil, false)
	for phrase, s := range map[string]survey{
		"still has a quorum": {quorumAt: "b"},
		"cannot find out":    {clock: errors.New("the clock")},
		"is fenced":          {moves: []serverapi.Migration{{Export: serverapi.Export{ID: "e", Cluster: 1, Fenced: true}}}},
	} {
		_, err := past.check(s)
		require.ErrorContains(t, err, phrase)
	}
}
