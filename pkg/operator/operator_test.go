package operator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/serverapi"
)

func TestCommandsReachTheirOwnServerAndNoOtherCluster(t *testing.T) {
	const local = "https://127.0.0.1:9345"
	a := serverapi.Server{Node: "a", URL: "https://192.0.2.1:9345", Cluster: 1}
	b := serverapi.Server{Node: "b", URL: "https://192.0.2.2:9345", Cluster: 1}
	beforeReset := serverapi.Server{Node: "c", URL: "https://192.0.2.3:9345", Cluster: 2}
	for name, tc := range map[string]struct {
		listed []serverapi.Server
		want   []string
	}{
		"listed":     {[]serverapi.Server{a, b, beforeReset}, []string{a.URL, b.URL}},
		"not listed": {[]serverapi.Server{b}, []string{b.URL, local}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := datadir.Dir(t.TempDir())
			authorities, err := pki.NewAuthorities(time.Now())
			require.NoError(t, err)
			require.NoError(t, authorities.Save(dir))
			issuer := pki.Issuer{Authorities: authorities, Lifetime: time.Hour}
			_, err = issuer.Ensure(pki.Leaf{CA: datadir.EtcdPeerCA, User: "a"}, dir.Leaf(datadir.EtcdPeer), time.Now())
			require.NoError(t, err)
			peers := serverapi.Standing{ClusterID: 1, Servers: tc.listed}
			require.NoError(t, state.Open(dir).Establish(state.Server{Node: "a"}, peers, serverapi.Secrets{Authorities: *authorities}))
			require.NoError(t, dir.SetEndpoints(datadir.Endpoints{ServerAPI: local}))

			c, err := Open(dir)
			require.NoError(t, err)
			require.Equal(t, tc.want, c.Known.URLs(""))
		})
	}
}
