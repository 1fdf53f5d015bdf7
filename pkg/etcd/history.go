package etcd

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"quorate.dev/quorate/internal/history"
)

// Revision returns the last revision that the member has applied.
func (m *Member) Revision() int64 { return m.server.KV().Rev() }

// Watch delivers every change from a revision on, in whole revisions. The channel
// closes if they have been compacted away. It reads the member's store directly, in
// bounded memory, and however far behind it begins it does not hold up writes.
func (m *Member) Watch(from int64) (changes <-chan []*mvccpb.Event, stop func()) {
	return history.Store{KV: m.server.Watchable(), Backend: m.server.Backend, Stopping: m.Stopped()}.Watch(from)
}

// WatchStore is like Watch for any store.
//
// Deprecated: etcd holds up all writes while it serves a backlog in this way. Use [Member.Watch].
func WatchStore(store mvcc.Watchable, from int64) (changes <-chan []*mvccpb.Event, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	out := make(chan []*mvccpb.Event)
	stream := store.NewWatchStream()
	_, err := stream.Watch(ctx, 0, []byte{0}, []byte{}, from)
	go func() {
		defer close(out)
		defer stream.Close()
		for err == nil {
			select {
			case <-ctx.Done():
				return
			case response := <-stream.Chan():
				if response.CompactRevision != 0 {
					return
				}
				select {
				case out <- response.Events:
				case <-ctx.Done():
				}
			}
		}
	}()
	return out, cancel
}
