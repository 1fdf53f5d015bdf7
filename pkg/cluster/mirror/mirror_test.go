package mirror

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/etcdtest"
)

// overtaken has etcd compact its history between the first list and the watch.
type overtaken struct {
	*clientv3.Client
	once   sync.Once
	before func()
}

func (o *overtaken) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	o.once.Do(o.before)
	return o.Client.Watch(ctx, key, options...)
}

func TestTheCopyFollowsWritesDeletionsAndACompaction(t *testing.T) {
	client := etcdtest.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	put := func(key string) *clientv3.PutResponse {
		reply, err := client.Put(ctx, key, "7")
		require.NoError(t, err)
		return reply
	}
	var keys watched.Value[Copy]
	requireKeys := func(want ...string) {
		t.Helper()
		got, err := keys.Await(ctx, func(c Copy) bool { return slices.Equal(slices.Sorted(maps.Keys(c)), want) })
		require.NoError(t, err, "%v", got)
	}
	m := Mirror{
		Prefix: "/p/", Keep: func(key string) bool { return !strings.HasSuffix(key, "noise") },
		Cluster: put("/p/listed").Header.ClusterId, Into: &keys, Changed: func() {},
		Etcd: &overtaken{Client: client, before: func() {
			put("/p/missed")
			_, _ = client.Compact(ctx, put("/elsewhere").Header.Revision)
		}},
	}
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	requireKeys("/p/listed", "/p/missed")

	put("/p/noise")
	put("/p/watched")
	_, err := client.Delete(ctx, "/p/listed")
	require.NoError(t, err)
	requireKeys("/p/missed", "/p/watched")
	require.Equal(t, "7", string(keys.Get()["/p/watched"].Value))

	other := m
	other.Cluster++
	listed, _ := other.list(ctx)
	require.Nil(t, listed, "another cluster's keys")
	cancel()
	running.Wait()
	require.Nil(t, keys.Get(), "a copy that nothing keeps current")
}
