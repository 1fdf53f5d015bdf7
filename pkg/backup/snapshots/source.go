package snapshots

import (
	"context"
	"io"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/drill"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A source is what a store is filled from, and what its drills compare it with. All are comparable.
type source interface {
	backup.Source
	drill.Contents
}

// streamed takes snapshots from any voter, the server's own first.
type streamed struct{ client *clientv3.Client }

func (s streamed) Snapshot(ctx context.Context) (io.ReadCloser, error) {
	return etcd.OpenSnapshot(ctx, s.client)
}

// own is a voter's source.
type own struct {
	*etcd.Member
	streamed
}

// remote is a standby's. It reads from the voters of one cluster.
type remote struct {
	streamed
	controller *Controller
	cluster    quorum.ID
}

// Revision is the last that a probe has shown.
func (r remote) Revision() int64 { return r.controller.Probed() }

func (r remote) Watch(from int64) (<-chan []*mvccpb.Event, func()) {
	ctx, stop := context.WithCancel(context.Background())
	changes := make(chan []*mvccpb.Event)
	go func() {
		defer close(changes)
		for response := range r.client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(from)) {
			if response.Err() != nil { // the chain goes on from a new snapshot
				return
			} else if quorum.ID(response.Header.GetClusterId()) != r.cluster {
				<-ctx.Done() // after a reset, this source is about to be replaced
				return
			}
			select {
			case changes <- response.Events:
			case <-ctx.Done():
			}
		}
	}()
	return changes, stop
}

func (r remote) Page(ctx context.Context, from []byte, limit, revision int64) ([]*mvccpb.KeyValue, error) {
	page, err := r.client.Get(ctx, string(from), clientv3.WithFromKey(), clientv3.WithLimit(limit), clientv3.WithRev(revision))
	if err != nil {
		return nil, err
	}
	return page.Kvs, nil
}
