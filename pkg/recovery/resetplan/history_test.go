package resetplan

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func clusterAt(id quorum.ID, epoch uint64, urls ...string) model.Roster {
	s := model.Roster{ClusterID: id, Epoch: epoch}
	for _, url := range urls {
		s.Servers = append(s.Servers, model.Server{Node: url, URL: url, Cluster: id})
	}
	return s
}

func TestHistoryGoesBeyondEveryEpochAndNamesEveryServer(t *testing.T) {
	remembered := []state.Contents{{Peers: clusterAt(2, 1, "a"), Epochs: epoch.Record{
		Reset: epoch.Reset{Former: []string{"former"}}, Rivals: []epoch.Rival{{Cluster: 3, Epoch: 1, URLs: []string{"rival"}}},
	}}}
	stored := []model.Roster{clusterAt(1, 0, "a", "b")}

	restore := NewHistory(remembered, stored, false)
	require.Equal(t, []string{"a", "b", "rival", "former"}, restore.URLs)
	require.Empty(t, restore.Overruled)

	reset := NewHistory(remembered, stored, true)
	require.Equal(t, []quorum.ID{3}, reset.Overruled)
	require.NotContains(t, reset.URLs, "rival")

	checked, err := restore.Check(Survey{Lists: []model.Roster{clusterAt(9, 5, "new")}})
	require.NoError(t, err)
	require.EqualValues(t, 5, checked.Last.Epoch)
	require.Contains(t, checked.URLs, "new")
}

func TestHistoryRefusesToReplaceWhatMayBeServing(t *testing.T) {
	past := NewHistory([]state.Contents{{Peers: clusterAt(1, 0, "a")}}, nil, false)
	_, err := past.Check(Survey{UnknownCA: []string{"b"}})
	require.NoError(t, err, "another cluster may have the address by now")
	past.RotatedSince = true
	for phrase, s := range map[string]Survey{
		"CAs from after":     {UnknownCA: []string{"b"}},
		"still has a quorum": {QuorumAt: "b"},
		"cannot find out":    {Clock: errors.New("the clock")},
		"is fenced":          {Moves: []model.Migration{{Export: model.Export{ID: "e", Cluster: 1, Fenced: true}}}},
	} {
		_, err := past.Check(s)
		require.ErrorContains(t, err, phrase)
	}
}

func TestFlagsThatStayInPlaceActOnce(t *testing.T) {
	done := state.Contents{Server: state.Server{Reset: 2, Restored: "flags"}, Peers: clusterAt(2, 1)}
	require.ErrorContains(t, CheckReset(done, false), "not started since")
	require.NoError(t, CheckReset(done, true), "a copy of it is something new")
	require.ErrorContains(t, CheckRestore(done, "flags", true, false), "not started since")
	require.NoError(t, CheckRestore(done, "other flags", true, false))
	require.NoError(t, CheckRestore(done, "flags", false, false), "its result has been damaged since")

	done.Peers.ClusterID = 1
	require.NoError(t, CheckReset(done, false), "it was interrupted before it was decided")
}
