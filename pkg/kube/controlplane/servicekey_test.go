package controlplane

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
)

func TestTheServiceKeyFollowsTheAPIServersFlags(t *testing.T) {
	key := func(advertise string, args ...config.Arg) string {
		cfg := &config.Server{}
		cfg.Advertise, cfg.Args.APIServer = netip.MustParseAddrPort(advertise), args
		return New(cfg).ServiceKey()
	}
	require.Equal(t, "/registry/masterleases/192.0.2.1", key("192.0.2.1:6443"))
	require.Equal(t, "/registry/masterleases/fd00::1", key("[fd00::1]:6443"))
	require.Equal(t, "/own/masterleases/192.0.2.1", key("192.0.2.1:6443", config.Arg{Name: "etcd-prefix", Value: "own/"}))
	require.Equal(t, "/registry/masterleases/192.0.2.9", key("192.0.2.1:6443", config.Arg{Name: "advertise_address", Value: "192.0.2.9"}))
	require.Empty(t, key("192.0.2.1:6443", config.Arg{Name: "endpoint-reconciler-type", Value: "none"}))
	require.Empty(t, key("127.0.0.1:6443"))
}
