package fence

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
)

func TestAFenceIsOnDiskBeforeTheServerRestarts(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	var restarts []bool
	f := New(Values{Dir: dir, Node: "a", Cluster: func() model.Roster { return model.Roster{ClusterID: 1} }, Restart: func() {
		stored, err := state.Open(dir).Fence()
		require.NoError(t, err)
		restarts = append(restarts, stored.Export.Fenced)
	}}, model.Migration{})
	announced := model.Migration{Export: model.Export{ID: "e", Cluster: 1}}
	fenced := model.Migration{Export: model.Export{ID: "e", Cluster: 1, Fenced: true}}
	tell := func(m model.Migration) serverapi.MigrationReport {
		report, err := f.migrate(t.Context(), m)
		require.NoError(t, err)
		return report
	}

	tell(model.Migration{Export: model.Export{ID: "other", Cluster: 2, Fenced: true}})
	before := f.location.Get().Digest
	f.NoteAgent("agent", "e")
	require.Equal(t, []string{"agent"}, tell(announced).Told)
	news, err := f.locate(t.Context(), before)
	require.NoError(t, err)
	require.Equal(t, "e", news.Export.ID)
	require.Empty(t, restarts, "neither another cluster's fence nor an announcement stops a server")

	require.NoError(t, os.Remove(dir.Fence()))
	require.NoError(t, os.Mkdir(dir.Fence(), 0o700))
	require.Error(t, f.learn(fenced))
	require.NoError(t, os.Remove(dir.Fence()))
	require.False(t, tell(fenced).Stopped, "its member runs until the restart")
	tell(fenced)
	require.Equal(t, []bool{true}, restarts)

	tell(model.Migration{Revoked: []string{"e"}})
	tell(fenced)
	require.Equal(t, []bool{true, false}, restarts, "an aborted export never fences again")
}
