package operator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki"
)

func TestCommandsReachTheirOwnServerAndNoOtherCluster(t *testing.T) {
	const local = "https://127.0.0.1:9345"
	a := model.Server{Node: "a", URL: "https://192.0.2.1:9345", Cluster: 1}
	b := model.Server{Node: "b", URL: "https://192.0.2.2:9345", Cluster: 1}
	beforeReset := model.Server{Node: "c", URL: "https://192.0.2.3:9345", Cluster: 2}
	for name, tc := range map[string]struct {
		listed []model.Server
		want   []string
	}{
		"listed":     {[]model.Server{a, b, beforeReset}, []string{a.URL, b.URL}},
		"not listed": {[]model.Server{b}, []string{b.URL, local}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := datadir.Dir(t.TempDir())
			authorities, err := pki.NewAuthorities(time.Now())
			require.NoError(t, err)
			require.NoError(t, authorities.Save(dir))
			issuer := pki.Issuer{Authorities: authorities, Lifetime: time.Hour}
			_, err = issuer.Ensure(pki.Leaf{CA: datadir.EtcdPeerCA, User: "a"}, dir.Leaf(datadir.EtcdPeer), time.Now())
			require.NoError(t, err)
			peers := model.Roster{ClusterID: 1, Servers: tc.listed}
			require.NoError(t, state.Open(dir).Establish(state.Server{Node: "a"}, peers, model.Secrets{Authorities: *authorities}))
			require.NoError(t, dir.SetEndpoints(datadir.Endpoints{ServerAPI: local}))

			c, err := Open(dir)
			require.NoError(t, err)
			require.Equal(t, tc.want, c.Known.URLs(""))
		})
	}
}
