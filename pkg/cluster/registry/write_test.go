package registry

import (
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/etcd/etcdtest"
)

func TestForgettingAnAgentLeavesTheOthers(t *testing.T) {
	ctx, kv := t.Context(), etcdtest.Start(t)
	for _, key := range []string{"agents/a", "agents/ab", "node-passwords/a", "node-passwords/ab"} {
		_, err := kv.Put(ctx, "/quorate/"+key, "{}")
		require.NoError(t, err)
	}
	require.NoError(t, ForgetAgent(ctx, kv, "a"))
	require.NoError(t, ForgetAgent(ctx, kv, "a"), "it may be run twice")

	reply, err := kv.Get(ctx, "/quorate/", clientv3.WithPrefix())
	require.NoError(t, err)
	var left []string
	for _, record := range reply.Kvs {
		left = append(left, string(record.Key))
	}
	require.Equal(t, []string{"/quorate/agents/ab", "/quorate/node-passwords/ab"}, left)
}
