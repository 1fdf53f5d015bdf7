// Package revisions follows the changes in a member's store without holding up its writes.
//
// etcd serves a watcher that is behind by decoding all that it has missed, under a lock that every
// write needs, and does so again for each thousand revisions. So a watcher is used here only while it
// is up to date. A backlog is read from the database instead, in small pieces and with rests between.
package revisions

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"quorate.dev/quorate/pkg/base/pace"
	"quorate.dev/quorate/pkg/base/watched"
)

// Store is a member's store.
type Store struct {
	KV mvcc.WatchableKV
	// Backend returns KV's database, which is replaced when a leader sends another.
	Backend func() backend.Backend
	// Stopping closes before the database does.
	Stopping <-chan struct{}
}

// Watch delivers every change from a revision on, in whole revisions, and no faster than they are
// taken. The channel closes after stop, or if the next revision has been compacted away.
func (s Store) Watch(from int64) (changes <-chan []*mvccpb.Event, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	f := &follower{Store: s, next: from, out: make(chan []*mvccpb.Event)}
	go func() {
		defer close(f.out)
		for f.catchUp(ctx) && f.keepUp(ctx) {
		}
	}()
	return f.out, cancel
}

// A follower's methods report whether to go on.
type follower struct {
	Store
	next int64
	out  chan []*mvccpb.Event
}

func (f *follower) send(ctx context.Context, events []*mvccpb.Event) bool {
	if len(events) == 0 {
		return true
	}
	select {
	case f.out <- events:
		f.next = events[len(events)-1].Kv.ModRevision + 1
		return true
	case <-ctx.Done():
		return false
	}
}

// closeEnough is a backlog that costs etcd no more than a write does. There is
// always some under load, as writes go on while the last piece is taken.
const closeEnough = 8

// catchUp delivers the backlog.
func (f *follower) catchUp(ctx context.Context) bool {
	var pacer pace.Pacer
	for f.KV.Rev()-f.next >= closeEnough && pacer.Rest(ctx) {
		events, known := f.read(f.next)
		if known && (len(events) == 0 || !f.send(ctx, events)) {
			return false
		} else if watched.Closed(f.Stopping) {
			<-ctx.Done() // silent, as a watcher would be: to close the channel would speak of a gap
		}
	}
	return ctx.Err() == nil
}

// keepUp delivers changes as they happen, until they come faster than they are taken.
func (f *follower) keepUp(ctx context.Context) bool {
	stream := f.KV.NewWatchStream()
	queue, overflowed := stream.Chan(), false
	defer func() {
		if !overflowed {
			stream.Close()
		}
	}()
	if _, err := stream.Watch(ctx, 0, []byte{0}, []byte{}, f.next); err != nil {
		return false
	}
	for {
		// Once there is room again, etcd would fetch all that did not fit. What did is still delivered.
		if !overflowed && len(queue) == cap(queue) {
			overflowed = true
			stream.Close()
		}
		select {
		case <-ctx.Done():
			return false
		case response, open := <-queue:
			if !open {
				return true
			} else if response.CompactRevision != 0 || !f.send(ctx, response.Events) {
				return false
			}
		}
	}
}
