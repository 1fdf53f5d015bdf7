// Package mirror keeps a copy of some etcd keys current with one watch, so that nobody has to poll them.
//
// The copy may be behind. It wakes loops and guides traffic. A decision about members or
// admission reads through a quorum instead.
package mirror

import (
	"context"
	"maps"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
)

const (
	retryInterval = 200 * time.Millisecond
	listTimeout   = 3 * time.Second
	// silenceLimit ends a watch that has missed several of etcd's progress reports, which come every 5 s.
	silenceLimit = 30 * time.Second
)

// A Copy holds the keys by name. It is nil while no watch keeps it current, and is never modified.
type Copy map[string]*mvccpb.KeyValue

// Etcd is the part of a client that a mirror uses.
type Etcd interface {
	clientv3.KV
	Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan
}

// A Mirror copies the keys under Prefix that Keep picks.
type Mirror struct {
	Etcd   Etcd
	Prefix string
	Keep   func(key string) bool
	// Cluster is the only one whose keys count.
	Cluster uint64
	// Into takes each new copy, and Changed is called afterwards.
	Into    *watched.Value[Copy]
	Changed func()
}

// Run keeps the copy current until ctx ends. It lists again whenever the watch ends, as after a compaction.
func (m Mirror) Run(ctx context.Context) {
	run.Loop{Every: retryInterval}.Run(ctx, func(ctx context.Context) error {
		if keys, revision := m.list(ctx); keys != nil {
			defer m.Into.Set(nil)
			m.watch(ctx, keys, revision)
		}
		return nil
	})
}

func (m Mirror) list(ctx context.Context) (Copy, int64) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	reply, err := m.Etcd.Get(ctx, m.Prefix, clientv3.WithPrefix())
	if err != nil || reply.Header.ClusterId != m.Cluster { // the server reports a lost quorum elsewhere
		return nil, 0
	}
	keys := Copy{}
	for _, kv := range reply.Kvs {
		if m.Keep(string(kv.Key)) {
			keys[string(kv.Key)] = kv
		}
	}
	return keys, reply.Header.Revision
}

func (m Mirror) watch(ctx context.Context, keys Copy, revision int64) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	silence := time.AfterFunc(silenceLimit, cancel)
	defer silence.Stop()
	m.publish(keys)
	for reply := range m.Etcd.Watch(ctx, m.Prefix, clientv3.WithPrefix(), clientv3.WithRev(revision+1), clientv3.WithProgressNotify()) {
		if reply.Err() != nil {
			return
		}
		silence.Reset(silenceLimit)
		next := maps.Clone(keys)
		for _, event := range reply.Events {
			if key := string(event.Kv.Key); event.Type == mvccpb.Event_DELETE {
				delete(next, key)
			} else if m.Keep(key) {
				next[key] = event.Kv
			}
		}
		if !maps.Equal(next, keys) {
			keys = next
			m.publish(keys)
		}
	}
}

func (m Mirror) publish(keys Copy) {
	m.Into.Set(keys)
	m.Changed()
}
