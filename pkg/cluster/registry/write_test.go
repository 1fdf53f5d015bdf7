package registry

import (
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/etcd/etcdtest"
)

func TestForgettingAnAgentLeavesTheOthers(t *testing.T) {
	ctx, kv := t.Context(), etcdtest.Start(t)
	put := func(keys ...string) (revision int64) {
		for _, key := range keys {
			reply, err := kv.Put(ctx, "/quorate/"+key, "{}")
			require.NoError(t, err)
			revision = reply.Header.Revision
		}
		return revision
	}
	deleted := put("agents/a", "agents/ab", "node-passwords/ab", "node-passwords/a")
	put("node-passwords/a", "node-passwords/heir")
	require.NoError(t, ForgetAgent(ctx, kv, "a", deleted), "a renewal does not save it")
	require.NoError(t, ForgetAgent(ctx, kv, "a", deleted), "it may be run twice")
	require.NoError(t, ForgetAgent(ctx, kv, "heir", deleted), "it took the name after the deletion")

	reply, err := kv.Get(ctx, "/quorate/", clientv3.WithPrefix())
	require.NoError(t, err)
	var left []string
	for _, record := range reply.Kvs {
		left = append(left, string(record.Key))
	}
	require.Equal(t, []string{"/quorate/agents/ab", "/quorate/node-passwords/ab", "/quorate/node-passwords/heir"}, left)
}
