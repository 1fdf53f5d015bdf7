package registry

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func TestNeeded(t *testing.T) {
	voter := model.Server{Node: "a", Cluster: 2}
	standby := model.Server{Node: "b", Cluster: 2}
	api := model.Server{Node: "c", Cluster: 2, API: "c:6443"}
	beforeReset := model.Server{Node: "d", Cluster: 1, API: "d:6443"}
	s := model.Roster{
		ClusterID: 2, Members: quorum.Members{{Name: "a-00000001"}}, Servers: []model.Server{voter, standby, api, beforeReset},
	}
	require.True(t, Needed(s, voter))
	require.False(t, Needed(s, standby))
	require.True(t, Needed(s, api), "it has the only API")
	require.False(t, Needed(s, beforeReset))
	s.Servers = append(s.Servers, model.Server{Node: "e", Cluster: 2, API: "e:6443"})
	require.False(t, Needed(s, api))
}

func TestMayJoin(t *testing.T) {
	self := model.Server{Node: "a", ID: "own", Cluster: 1}
	records := func(entry model.Server, d Details) Records {
		return Records{
			Servers: map[string]cluster.Stored[model.Server]{entry.Node: {Value: entry}},
			Extra:   map[string]cluster.Stored[Details]{entry.Node: {Value: d}},
		}
	}
	require.True(t, records(self, Details{ID: "own"}).MayJoin(self, 1))
	require.True(t, records(self, Details{ID: "former", NodeDeleted: true}).MayJoin(self, 1), "those details are another server's")
	require.False(t, records(self, Details{ID: "own", NodeDeleted: true}).MayJoin(self, 1))
	require.False(t, records(self, Details{ID: "own"}).MayJoin(self, 2), "the entry is from before a reset")
	require.False(t, records(model.Server{Node: "a", ID: "other", Cluster: 1}, Details{}).MayJoin(self, 1))
	require.False(t, Records{}.MayJoin(self, 1))
}

func TestOwnNode(t *testing.T) {
	type look struct {
		cluster quorum.ID
		uid     string
	}
	for name, tc := range map[string]struct {
		looks   []look
		deleted bool
	}{
		"not registered yet":           {[]look{{1, ""}, {1, ""}}, false},
		"deleted before the start":     {[]look{{1, ""}, {1, "new"}, {1, "new"}}, false},
		"deleted":                      {[]look{{1, "x"}, {1, ""}}, true},
		"replaced between two looks":   {[]look{{1, "x"}, {1, "y"}}, true},
		"deleted, and then restored":   {[]look{{1, "x"}, {1, ""}, {2, "x"}}, true},
		"missing from a restore":       {[]look{{1, "x"}, {2, ""}, {2, ""}}, false},
		"restored as an older Node":    {[]look{{1, "x"}, {2, "y"}, {2, "y"}}, false},
		"deleted after being restored": {[]look{{1, "x"}, {2, "y"}, {2, ""}}, true},
	} {
		var node OwnNode
		for _, l := range tc.looks {
			node = node.Saw(l.cluster, l.uid)
		}
		require.Equal(t, tc.deleted, node.Deleted, name)
	}
}

func TestIsServerKey(t *testing.T) {
	require.True(t, IsServerKey("/quorate/servers/a"))
	require.True(t, IsServerKey("/quorate/server-details/a"))
	require.False(t, IsServerKey("/quorate/node-passwords/a"))
}
